import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from helpers.videos import FRAME_RATE, make_frames, run_camera, write_video
from yolomodel.errors import ImageError, OptionError
from yolomodel.io.video import VideoReader, is_video_source, redact_source
from yolomodel.io.video_codec import VideoEncoder

FRAMES = make_frames(40)
FORMATS = {
    "faststart.mp4": {"options": {"movflags": "faststart"}},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "clip.mkv": {},
    "clip.webm": {"codec": "libvpx"},
    "clip.avi": {"codec": "mpeg4"},
    "clip.flv": {},
    "clip.ts": {},
    "clip.h264": {},  # A raw bitstream has no timestamps, and no length to check.
}


def compute_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


def read_until_error(reader, match, delay=0):
    frames = []

    def read_frames():
        for frame in reader:
            frames.append(frame)
            time.sleep(delay)

    with pytest.raises(ImageError, match=match) as caught:
        read_frames()
    assert "secret" not in str(caught.value)
    return frames


def test_video_reader_returns_exact_pixels_of_lossless_video(tmp_path):
    reader = VideoReader(write_video(tmp_path / "é 100%d: a.mkv", FRAMES, "ffv1"))
    assert (reader.frame_count, reader.frame_rate, reader.is_live) == (40, FRAME_RATE, False)
    np.testing.assert_array_equal([frame.pixels for frame in reader], FRAMES)


@pytest.mark.parametrize("name", FORMATS)
def test_video_reader_numbers_frames_from_zero(tmp_path, name):
    frames = list(VideoReader(write_video(tmp_path / name, FRAMES, **FORMATS[name])))
    assert [frame.index for frame in frames] == list(range(40))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / FRAME_RATE)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.flv"])
def test_video_reader_accepts_audio_that_outlasts_video(tmp_path, name):
    assert len(list(VideoReader(write_video(tmp_path / name, FRAMES, audio_seconds=3)))) == 40


@pytest.mark.parametrize("fraction", [0.5, 0.8])
@pytest.mark.parametrize("name", [name for name in FORMATS if name != "clip.h264"])
def test_video_reader_yields_intact_frames_of_truncated_file_then_raises(tmp_path, name, fraction):
    path = write_video(tmp_path / name, FRAMES, **FORMATS[name])
    expected = {round(frame.time, 3): frame.pixels for frame in VideoReader(path)}
    data = path.read_bytes()
    path.write_bytes(data[: int(fraction * len(data))])
    frames = read_until_error(VideoReader(path), "truncated")
    assert 5 < len(frames) < 40
    for frame in frames:
        np.testing.assert_array_equal(frame.pixels, expected[round(frame.time, 3)])


def test_video_reader_names_cause_when_file_cannot_be_opened(tmp_path):
    path = write_video(tmp_path / "clip.mp4", FRAMES)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ImageError, match="truncated before its index"):
        VideoReader(path)
    with pytest.raises(ImageError, match="No such file"):
        VideoReader(tmp_path / "missing.mp4")


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_video_reader_applies_display_matrix(tmp_path, rotation, is_mirrored):
    path = write_video(tmp_path / "a.mp4", FRAMES[:1], rotation=rotation, is_mirrored=is_mirrored)
    [frame] = VideoReader(path)
    expected = np.rot90(FRAMES[0], rotation // 90)
    assert compute_error(frame.pixels, expected[:, ::-1] if is_mirrored else expected) < 12
    if not is_mirrored:
        assert compute_error(frame.pixels, cv2.VideoCapture(str(path)).read()[1][..., ::-1]) < 3


@pytest.mark.parametrize(
    ("fps", "expected"),
    [(5, range(0, 40, 5)), (2, [0, 13, 25, 38]), (25, range(40)), (100, range(40))],
)
def test_video_reader_samples_frames_at_fps(tmp_path, fps, expected):
    reader = VideoReader(write_video(tmp_path / "clip.mkv", FRAMES), fps)
    assert [frame.index for frame in reader] == list(expected)


@pytest.mark.parametrize("fps", [0, -1, np.nan])
def test_video_reader_rejects_invalid_fps(fps):
    with pytest.raises(OptionError, match="invalid fps"):
        VideoReader("clip.mp4", fps)


def test_video_reader_reconnects_and_drops_stale_frames(caplog):
    with run_camera(FRAMES, connection_count=2) as url:
        reader = VideoReader(url, reconnect_timeout=2)
        assert reader.is_live
        frames = read_until_error(reader, "no frame for 2 seconds", delay=0.1)
    assert frames[-1].index == 79
    assert len(frames) < 60
    assert (np.diff([(frame.index, frame.time) for frame in frames], axis=0) > 0).all()
    for frame in frames:
        assert compute_error(frame.pixels, FRAMES[frame.index % 40]) < 12
    assert "reconnecting" in caplog.text
    assert "secret" not in caplog.text


def test_video_reader_times_stream_without_timestamps_by_arrival():
    """FFmpeg would assume 25 frames a second, and date the last frame 0.28 seconds."""
    with run_camera(FRAMES[:8], connection_count=1, frame_interval=0.25) as url:
        frames = read_until_error(VideoReader(url, reconnect_timeout=0), "no frame")
    assert frames[-1].time > 0.5


def test_video_encoder_keeps_times_and_accepts_odd_and_changing_sizes(tmp_path):
    with closing(VideoEncoder(tmp_path / "new/clip.mp4", 29.97)) as encoder:
        for seconds, size in [(0, (97, 65)), (0.5, (97, 65)), (2, (50, 40))]:
            encoder.write_frame(make_frames(1, *size)[0], seconds)
    frames = list(VideoReader(tmp_path / "new/clip.mp4"))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.5, 2])
    assert compute_error(frames[0].pixels, make_frames(1, 98, 66)[0]) < 15
    assert cv2.VideoCapture(str(tmp_path / "new/clip.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3


@pytest.mark.parametrize(
    ("source", "expected"),
    [("a.MP4", True), ("-", True), ("rtsp://camera/1", True), ("a.jpg", False), (b"a.mp4", False)],
)
def test_is_video_source_recognizes_suffixes_and_urls(source, expected):
    assert is_video_source(source) == expected


def test_redact_source_removes_credentials_from_urls_only():
    assert redact_source("rtsp://admin:p@ss?@camera:554/1?password=x") == "rtsp://camera:554/1"
    assert redact_source("http://camera/1?user=me@home&password=x") == "http://camera/1"
    assert redact_source("me@home/what?.mp4") == "me@home/what?.mp4"
