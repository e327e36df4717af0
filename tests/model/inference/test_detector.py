import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from helpers.images import make_image, make_pixels
from helpers.videos import make_frames, write_video
from yolomodel import Detector, Options
from yolomodel.errors import EngineError, ImageError, OptionError
from yolomodel.ops.boxes import compute_iou


@pytest.fixture(scope="module")
def detector(toy):
    with Detector(toy, "cpu", "fp32") as detector:
        yield detector


@pytest.fixture(scope="module")
def tiny_detector(tiny):
    with Detector(tiny, "cpu") as detector:
        yield detector


@pytest.mark.parametrize("tile", ["off", 500])
@pytest.mark.parametrize("size", [(1, 1), (20, 4000), (4000, 20), (3775, 1571), (97, 95)])
def test_detect_keeps_boxes_within_image_of_any_shape(detector, size, tile):
    detections = detector.detect(make_pixels(*size), Options(confidence=0.01, tile=tile))
    assert detections.size == size
    assert len(detections)
    assert (detections.boxes >= 0).all()
    assert (detections.boxes <= size * 2).all()
    assert (detections.boxes[:, 2:] > detections.boxes[:, :2]).all()
    assert (np.diff(detections.scores) <= 0).all()


def test_detect_selects_classes_by_name_or_id(detector):
    name = detector.detect(make_image()).labels[0]
    for classes in ([name], name, [detector.metadata.classes.index(name)]):
        assert set(detector.detect(make_image(), Options(classes=classes)).labels) == {name}
    with pytest.raises(OptionError, match="no class '99'"):
        detector.detect(make_image(), Options(classes=[99]))


@pytest.mark.parametrize("tile", ["off", 96])
def test_detect_in_region_equals_detect_in_crop(detector, tile):
    pixels = make_pixels(400, 300)
    expected = detector.detect(pixels[51:200, 103:400], Options(tile=tile))
    actual = detector.detect(pixels, Options(tile=tile, region=(103, 51, 999, 200)))
    assert actual.size == (400, 300)
    assert len(actual)
    np.testing.assert_allclose(actual.boxes - (103, 51, 103, 51), expected.boxes, atol=1e-3)


def test_detect_with_tiles_reports_small_and_large_objects_once(tiny_detector, data):
    """The eagle is too small for the whole image, and the dog is larger than a tile."""
    image = Image.new("RGB", (2000, 1200), "gray")
    expected = {}
    for label, name, origin, scale_factor in [
        ("bird", "eagle", (1700, 300), 0.15),
        ("dog", "dog", (0, 0), 2),
    ]:
        photo = Image.open(data / f"photos/{name}.jpg")
        detections = tiny_detector.detect(photo, Options(classes=[label]))
        expected[label] = detections.boxes[:1] * scale_factor + origin * 2
        image.paste(photo.resize([round(side * scale_factor) for side in photo.size]), origin)
    assert "bird" not in tiny_detector.detect(image).labels
    detections = tiny_detector.detect(image, Options(0.33, tile="auto", classes=["bird", "dog"]))
    assert sorted(detections.labels) == ["bird", "dog"]
    for detection in detections:
        assert compute_iou(detection.boxes, expected[detection.labels[0]]) > 0.5


@pytest.mark.parametrize(("size", "expected_size"), [(192, (192, 192)), ((192, 64), (192, 64))])
def test_detector_size_overrides_input_size(toy, detector, size, expected_size):
    pixels = make_pixels(*expected_size)
    with Detector(toy, "cpu", "fp32", size=size) as resized_detector:
        [transform] = resized_detector.detect(pixels).transforms
    assert (transform.input_size, transform.scale_factors) == (expected_size, (1, 1))
    assert detector.detect(pixels).transforms[0].scale_factors == (0.5, 0.5)


def test_detector_rejects_size_that_max_stride_does_not_divide(toy):
    with pytest.raises(OptionError, match="invalid size 100x100"):
        Detector(toy, "cpu", size=100)


def test_detector_rejects_images_after_close(toy):
    with Detector(toy, "cpu", "fp32") as detector:
        pass
    with pytest.raises(EngineError, match="closed"):
        detector.detect(make_image())


def test_detect_many_keeps_order_and_isolates_invalid_image(detector):
    images = [make_image(100 + 7 * seed, 120, seed) for seed in range(30)]
    results = list(detector.detect_many([*images[:10], b"invalid", *images[10:]]))
    assert isinstance(results.pop(10), ImageError)
    expected = [detector.detect(image).to_dict() for image in images]
    assert [result.to_dict() for result in results] == expected


def test_detect_many_copies_images_that_caller_reuses(detector):
    frames = make_frames(6, 160, 120)
    first, *others = map(Image.fromarray, frames)
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=others)

    def capture_frames(buffer):
        for frame in frames:
            buffer[:] = frame
            yield buffer

    expected = [detector.detect(frame).to_dict() for frame in frames]
    for source in (capture_frames(make_pixels()), ImageSequence.Iterator(Image.open(file))):
        assert [result.to_dict() for result in detector.detect_many(source)] == expected


def test_detect_many_expands_videos_to_frames(detector, tmp_path):
    frames = make_frames(50)
    video = write_video(tmp_path / "clip.mkv", frames, "ffv1")
    expected = [detector.detect(frame).to_dict() for frame in frames]
    assert [result.to_dict() for result in detector.detect_many(str(video))] == expected
    *results, error = detector.detect_many([frames[3], video, tmp_path / "missing.mp4"])
    assert [result.to_dict() for result in results] == [expected[3], *expected]
    assert isinstance(error, ImageError)


def test_detect_many_rejects_single_image(detector):
    with pytest.raises(TypeError, match="use detect"):
        next(detector.detect_many("dog.jpg"))
