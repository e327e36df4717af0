import numpy as np
from PIL import Image

from helpers.fake_engine import FakeEngineClient
from yolomodel.calibration.inputs import load_inputs


def test_load_inputs_returns_tiles_and_whole_images_for_tiled_model(tmp_path):
    gradient = np.broadcast_to(np.linspace(0, 255, 1024).astype(np.uint8), (1024, 1024))
    Image.fromarray(gradient).save(path := tmp_path / "gradient.png")
    metadata = FakeEngineClient(tile=256).metadata
    value_ranges = np.array([np.ptp(pixels) for pixels in load_inputs([path] * 20, metadata)])
    assert set((value_ranges / 64).round()) == {1, 4}
    assert np.median(value_ranges) < 70
