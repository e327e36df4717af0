"""Synthetic videos, as files and as a live stream on the loopback interface."""

import io
import socket
import threading
import time
from contextlib import contextmanager, suppress

import av
import numpy as np

from helpers.images import make_pixels

FRAME_RATE = 25


def make_frames(count, width=96, height=64):
    return [make_pixels(width, height, seed) for seed in range(count)]


def write_video(
    path, frames, codec="libx264", *, rotation=0, is_mirrored=False, audio_seconds=0, **open_options
):
    """Encode RGB arrays. `ffv1` is lossless. `rotation` is in degrees, counterclockwise."""
    with av.open(path, "w", **open_options) as container:
        stream = container.add_stream(codec, FRAME_RATE)
        stream.cctx.height, stream.cctx.width, _ = frames[0].shape
        stream.cctx.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        if rotation or is_mirrored:
            stream.set_display_rotation(rotation, hflip=is_mirrored)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
        if audio:
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate = 8000
            silence.pts = 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
    return path


@contextmanager
def run_camera(frames, connection_count, frame_interval=0.01):
    """Yield the URL of an MJPEG camera that sends `frames` to each of its first connections."""
    images = []
    for pixels in frames:
        av.VideoFrame.from_ndarray(pixels, "rgb24").to_image().save(data := io.BytesIO(), "JPEG")
        images.append(data.getvalue())

    def serve_connections(listener):
        for _ in range(connection_count):
            with suppress(OSError), listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(
                    b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n"
                )
                for image in images:
                    header = b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    connection.sendall(header % len(image) + image + b"\r\n")
                    time.sleep(frame_interval)
        # The port stays bound until the test ends, so that no other program can receive it.
        with suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve_connections, args=[listener], daemon=True)
        thread.start()
        try:
            yield f"http://admin:secret@127.0.0.1:{listener.getsockname()[1]}/live?password=secret"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
