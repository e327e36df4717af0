"""Keeps several images of a sequence in flight, and returns each result as soon as it is next."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue

from yolomodel.arrays import Pixels
from yolomodel.inference.detections import Detections
from yolomodel.io.video import Frame, VideoReader

# Every pending frame adds to a live stream's latency. Two overlap preprocessing with inference.
_MAX_PENDING_LIVE_FRAMES = 2
_MAX_PENDING_FRAME_BYTES = 256 << 20


def detect_in_frames(
    reader: VideoReader, submit: Callable[[Pixels], Future[Detections]], max_pending: int
) -> Generator[tuple[Frame, Detections]]:
    """Yield each frame of `reader` with the result of `submit`, in order."""
    if reader.is_live:
        max_pending = _MAX_PENDING_LIVE_FRAMES
    elif reader.frame_byte_count:
        max_pending = min(max_pending, max(2, _MAX_PENDING_FRAME_BYTES // reader.frame_byte_count))
    for frame, future in submit_ahead(reader, lambda frame: submit(frame.pixels), max_pending):
        yield frame, future.result()


def submit_ahead[T, R](
    items: Iterable[T], submit: Callable[[T], Future[R]], max_pending: int
) -> Generator[tuple[T, Future[R]]]:
    """Yield each item with its future, while a thread reads and submits up to `max_pending`.

    Unlike `Executor.map`, this does not withhold a result while it waits for further items. An
    exception from `items` or `submit` is raised after the items that precede it.
    """
    pending: SimpleQueue[tuple[T, Future[R]] | Exception | None] = SimpleQueue()
    capacity = threading.Semaphore(max_pending - 1)
    stopped = threading.Event()

    def submit_items() -> None:
        try:
            for item in items:
                pending.put((item, submit(item)))
                capacity.acquire()
                if stopped.is_set():
                    break
            pending.put(None)
        except Exception as error:
            pending.put(error)

    # A daemon, because a read from a pipe or a socket cannot be interrupted.
    threading.Thread(target=submit_items, name="submit", daemon=True).start()
    try:
        while (entry := pending.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry
            capacity.release()
    finally:
        stopped.set()
        capacity.release()
        while not pending.empty():
            if isinstance(entry := pending.get(), tuple):
                entry[1].cancel()
