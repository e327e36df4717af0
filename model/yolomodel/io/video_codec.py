"""Video decoding and encoding through PyAV, which the `video` extra installs."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.format import Flags
from av.video.reformatter import VideoReformatter

from yolomodel.arrays import Pixels
from yolomodel.errors import ImageError

_NETWORK_TIMEOUT_SECONDS = 10.0
_DEFAULT_FRAME_RATE = 25
# The last packet of a complete file may lack a duration, and so end this many frames early.
_DURATION_TOLERANCE_FRAMES = 2.5
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_OUTPUT_TIME_BASE = Fraction(1, 90_000)


class _PixelConverter:
    """Converts frames to RGB, and applies the rotation and mirroring of a display matrix."""

    def __init__(self, first_frame: av.VideoFrame) -> None:
        self._reformatter = VideoReformatter()
        side_data = first_frame.side_data.get("DISPLAYMATRIX")
        matrix = np.frombuffer(bytes(side_data), np.int32) if side_data else np.eye(3)
        rotation = matrix.reshape(3, 3)[:2, :2]  # Maps the row vector (x, y) to the display.
        self._is_transposed = abs(rotation[0, 1]) > abs(rotation[0, 0])
        x_sign, y_sign = (rotation[::-1] if self._is_transposed else rotation).diagonal()
        self._flip_codes = [code for code, sign in ((1, x_sign), (0, y_sign)) if sign < 0]

    def convert(self, frame: av.VideoFrame) -> Pixels:
        rgb_frame = self._reformatter.reformat(frame, format="rgb24", threads=1)
        pixels: cv2.typing.MatLike = rgb_frame.to_ndarray()
        if self._is_transposed:
            pixels = cv2.transpose(pixels)
        for flip_code in self._flip_codes:
            pixels = cv2.flip(pixels, flip_code)
        return cast(Pixels, pixels)


@dataclass(frozen=True, slots=True, kw_only=True)
class DecodedFrame:
    """A frame in its codec's pixel format. One that is skipped is never converted."""

    index: int
    time: float
    frame: av.VideoFrame
    converter: _PixelConverter

    def to_pixels(self) -> Pixels:
        return self.converter.convert(self.frame)


class VideoDecoder:
    """The main video stream of one file or connection. Errors never quote the URL."""

    def __init__(self, source: Path | str) -> None:
        """Open a file, or an FFmpeg URL."""
        is_network = isinstance(source, str) and "://" in source
        try:
            self._container = av.open(
                source,
                options={"rtsp_flags": "prefer_tcp"},  # UDP loses packets at a high bit rate.
                timeout=_NETWORK_TIMEOUT_SECONDS if is_network else None,
            )
        except av.ExitError as error:
            raise ImageError("cannot open the video: the connection timed out") from error
        except av.InvalidDataError as error:
            raise ImageError(
                "cannot open the video: the format is unknown, or the file is truncated before "
                "its index"
            ) from error
        except av.FFmpegError as error:
            raise ImageError(f"cannot open the video: {error.strerror}") from None
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            self.close()
            raise ImageError("the file has no video stream in a supported codec")
        self._stream = stream
        self._format_name = self._container.format.name.partition(",")[0]
        self._failure: str | None = None
        self.frame_rate = float(stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE)
        self.frame_size = (stream.cctx.width, stream.cctx.height)
        self._duration = (self._container.duration or 0) / av.time_base
        self.frame_count = stream.frames or round(self._duration * self.frame_rate) or None
        self.has_timestamps = not self._container.format.flags & Flags.no_timestamps.value
        has_size = self._container.size and self._format_name not in ("hls", "dash")
        self.is_unbounded = not (self._duration or has_size)
        # Frame threading delays each frame by one frame per thread.
        stream.cctx.thread_type = "SLICE" if self.is_unbounded else "AUTO"

    def decode_frames(self) -> Iterator[DecodedFrame]:
        """Yield every intact frame, then raise `ImageError` if any data was missing or corrupt."""
        converter = None
        index = -1
        time = -1 / self.frame_rate
        time_offset = None
        for index, frame in enumerate(self._decode_packets()):
            converter = converter or _PixelConverter(frame)
            if frame.time is None:  # A raw bitstream has no timestamps.
                time += 1 / self.frame_rate
            else:
                if time_offset is None or frame.time + time_offset < time:  # A timestamp reset.
                    time_offset = time + 1 / self.frame_rate - frame.time
                time = frame.time + time_offset
            if frame.is_corrupt or frame.decode_error_flags:
                self._failure = self._failure or f"frame {index} is incomplete"
            else:
                yield DecodedFrame(index=index, time=time, frame=frame, converter=converter)
        if index < 0 and self._format_name == "mov" and not self._container.size:
            raise ImageError("cannot seek to the index at the end of this MP4: pass it as a file")
        if self._failure or index < 0:
            reason = self._failure or "it has no frames"
            raise ImageError(f"the video is truncated or corrupt: {reason}")

    def close(self) -> None:
        self._container.close()

    def _decode_packets(self) -> Iterator[av.VideoFrame]:
        has_frames = False
        for packet in self._read_packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError as error:
                if has_frames:  # A recording may start between two keyframes.
                    self._failure = self._failure or str(error.strerror)
                continue
            has_frames = has_frames or bool(frames)
            yield from frames

    def _read_packets(self) -> Iterator[av.Packet[av.VideoStream]]:
        """Yield the stream's complete packets, then an empty one that flushes the decoder."""
        packet_count = 0
        # Over all streams: the audio may start before 0, and may be longer than the video.
        start_time = 0.0
        end_time = 0.0
        try:
            for packet in self._container.demux():
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    start_time = min(start_time, float(timestamp * packet.time_base))
                    end_timestamp = timestamp + (packet.duration or 0)
                    end_time = max(end_time, float(end_timestamp * packet.time_base))
                if packet.stream_index != self._stream.index or not packet.size:
                    continue
                if packet.is_corrupt:
                    self._failure = self._failure or f"packet {packet_count} is incomplete"
                else:
                    yield cast("av.Packet[av.VideoStream]", packet)
                packet_count += 1
        except av.FFmpegError as error:
            is_timeout = isinstance(error, av.ExitError)
            self._failure = "the connection timed out" if is_timeout else str(error.strerror)
        if self._ends_early(packet_count, end_time - start_time):
            self._failure = f"the data ends after {packet_count} frames"
        flush_packet = cast("av.Packet[av.VideoStream]", av.Packet())
        flush_packet.time_base = self._stream.time_base
        yield flush_packet

    def _ends_early(self, packet_count: int, duration: float) -> bool:
        """Compare with the length that the container declares or implies, if it does."""
        duration += _DURATION_TOLERANCE_FRAMES / self.frame_rate
        match self._format_name:
            case "mov":
                return packet_count < len(self._stream.index_entries)
            case "avi":
                return duration < self._stream.frames * (self._stream.time_base or 0)
            case "matroska" | "flv":
                return duration < self._duration
            case "mpegts":
                return all((self._container.size or 0) % size for size in _TRANSPORT_PACKET_BYTES)
        return False


class VideoEncoder:
    """Writes H.264 in an MP4 file, which remains playable if the process is killed."""

    def __init__(self, path: Path, frame_rate: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(path, "w", "mp4", options={"movflags": "hybrid_fragmented"})
        rate = Fraction(frame_rate).limit_denominator(_OUTPUT_TIME_BASE.denominator)
        # The RGB conversion uses BT.601. Without the tag, players assume BT.709 for an HD video.
        options = {"preset": "veryfast", "colorspace": "smpte170m"}
        self._stream = self._container.add_stream("h264", rate, options)
        self._stream.cctx.time_base = _OUTPUT_TIME_BASE
        self._last_timestamp = -1

    def write_frame(self, pixels: Pixels, time: float) -> None:
        """Append a frame that is shown at `time` seconds. It is scaled to the first one's size."""
        height, width, _ = pixels.shape
        if self._last_timestamp < 0:  # Chroma subsampling requires even sides.
            self._stream.cctx.width = width + width % 2
            self._stream.cctx.height = height + height % 2
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        self._last_timestamp = max(round(time / _OUTPUT_TIME_BASE), self._last_timestamp + 1)
        frame.pts = self._last_timestamp
        frame.time_base = _OUTPUT_TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._last_timestamp >= 0:
                self._container.mux(self._stream.encode(None))
