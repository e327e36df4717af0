"""Reading the frames of a video file, a live stream or standard input."""

import logging
import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolomodel.arrays import Pixels
from yolomodel.errors import ImageError, OptionError

if TYPE_CHECKING:
    from yolomodel.io.video_codec import DecodedFrame, VideoDecoder

logger = logging.getLogger(__name__)

type VideoSource = str | os.PathLike[str]
"""A path, a URL, or `-` for standard input."""

STANDARD_INPUT = "-"
VIDEO_SUFFIXES = frozenset(
    ".3gp .264 .265 .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "  # noqa: SIM905
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m".split()
)
DEFAULT_RECONNECT_TIMEOUT_SECONDS = 300.0

_URL_PATTERN = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+://)(?:[^/]*@)?(?P<address>[^?]*)", re.I)
_MIN_RECONNECT_DELAY_SECONDS = 0.1
_MAX_RECONNECT_DELAY_SECONDS = 5.0
# Matroska rounds timestamps to milliseconds, which must not move a frame to an earlier interval.
_TIMESTAMP_TOLERANCE_SECONDS = 1e-3


@dataclass(frozen=True, slots=True, kw_only=True)
class Frame:
    """One upright frame."""

    pixels: Pixels
    index: int
    """From 0. Frames that were skipped or dropped are counted."""
    time: float
    """Seconds since the first frame."""


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL_PATTERN.match(source))


def is_video_source(source: object) -> bool:
    """Whether `source` is a URL, `-`, or a path with the suffix of a video."""
    if isinstance(source, str) and (source == STANDARD_INPUT or is_url(source)):
        return True
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEO_SUFFIXES


def redact_source(source: VideoSource) -> str:
    """Return `source` without a URL's user, password and query, where cameras take credentials."""
    match = _URL_PATTERN.match(source) if isinstance(source, str) else None
    return match["scheme"] + match["address"] if match else os.fspath(source)


class VideoReader:
    """An open video, which can be iterated once.

    A file yields every frame that can be decoded, and then raises `ImageError` if it is truncated
    or corrupt. A live stream yields its newest frame and drops those before it. It reconnects
    after a failure, and raises `ImageError` after `reconnect_timeout` seconds without a frame.
    """

    def __init__(
        self,
        source: VideoSource,
        fps: float | None = None,
        reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT_SECONDS,
    ) -> None:
        """With `fps`, yield only the first frame of each interval of 1 / `fps` seconds."""
        if fps is not None and not 0 < fps < math.inf:
            raise OptionError(f"invalid fps {fps}: expected a positive number")
        self._source = source
        self._fps = fps
        self._reconnect_timeout = reconnect_timeout
        self._decoder = self._open_decoder()
        self.is_live = is_url(source) and self._decoder.is_unbounded
        self.frame_count = self._decoder.frame_count
        """The number of frames that the source declares, if it does."""
        self.frame_rate = min(self._decoder.frame_rate, fps or math.inf)
        self.frame_byte_count = 3 * math.prod(self._decoder.frame_size)

    def __iter__(self) -> Generator[Frame]:
        frames = _drop_stale_frames(self._read_stream) if self.is_live else self._read_file()
        last_interval = -math.inf
        with closing(frames):
            for frame in frames:
                if self._fps:
                    interval = (frame.time + _TIMESTAMP_TOLERANCE_SECONDS) * self._fps // 1
                    if interval == last_interval:
                        continue
                    last_interval = interval
                yield Frame(pixels=frame.to_pixels(), index=frame.index, time=frame.time)

    def _open_decoder(self) -> VideoDecoder:
        from yolomodel.io.video_codec import VideoDecoder  # Requires the `video` extra.

        if self._source == STANDARD_INPUT:
            return VideoDecoder("fd:")
        return VideoDecoder(str(self._source) if is_url(self._source) else Path(self._source))

    def _read_file(self) -> Generator[DecodedFrame]:
        with closing(self._decoder):
            yield from self._decoder.decode_frames()

    def _read_stream(self, stopped: threading.Event) -> Generator[DecodedFrame]:
        """Yield the frames of successive connections, with ascending indices and times."""
        decoder: VideoDecoder | None = self._decoder
        frame_count = 0
        last_time = 0.0
        last_arrival_time = time.monotonic()
        delay = _MIN_RECONNECT_DELAY_SECONDS
        while not stopped.is_set():
            try:
                with closing(decoder or self._open_decoder()) as decoder:
                    time_offset = None
                    for frame in decoder.decode_frames():
                        timestamp = frame.time if decoder.has_timestamps else time.monotonic()
                        if time_offset is None:
                            outage = time.monotonic() - last_arrival_time if frame_count else 0
                            time_offset = last_time + outage - timestamp
                        last_time = time_offset + timestamp
                        yield replace(frame, index=frame_count, time=last_time)
                        frame_count += 1
                        last_arrival_time = time.monotonic()
                        delay = _MIN_RECONNECT_DELAY_SECONDS
                reason = "the stream ended"
            except ImageError as error:
                reason = str(error)
            decoder = None
            if time.monotonic() - last_arrival_time >= self._reconnect_timeout:
                raise ImageError(f"no frame for {self._reconnect_timeout:g} seconds: {reason}")
            logger.warning("%s: %s; reconnecting", redact_source(self._source), reason)
            stopped.wait(delay)
            delay = min(2 * delay, _MAX_RECONNECT_DELAY_SECONDS)


def _drop_stale_frames(
    read_frames: Callable[[threading.Event], Generator[DecodedFrame]],
) -> Generator[DecodedFrame]:
    """Run `read_frames` on a thread, and yield its newest frame whenever the consumer is ready."""
    items: deque[DecodedFrame | Exception] = deque()
    changed = threading.Condition()
    stopped = threading.Event()

    def produce_frames() -> None:
        try:
            with closing(read_frames(stopped)) as frames:
                for frame in frames:
                    if stopped.is_set():
                        return
                    with changed:
                        items.clear()
                        items.append(frame)
                        changed.notify()
        except Exception as error:
            with changed:
                items.append(error)
                changed.notify()

    threading.Thread(target=produce_frames, name="stream", daemon=True).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: items)
                item = items.popleft()
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        stopped.set()
