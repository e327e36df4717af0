"""int8 calibration of an exported graph. It needs no torch."""

from yolomodel.calibration.calibrator import calibrate_int8

__all__ = ["calibrate_int8"]
