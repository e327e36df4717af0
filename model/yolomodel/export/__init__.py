"""Converts a PyTorch model to one self-describing ONNX file."""

from yolomodel.export.exporter import export_model

__all__ = ["export_model"]
