"""The queue of reloads. One runs at a time, and requests that wait for the same model share one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from yoloserve.core.model_registry import ModelRecord
from yoloserve.errors import UnavailableError


@dataclass(kw_only=True)
class _Reload:
    is_forced: bool = False
    future: Future[ModelRecord] = field(default_factory=Future)


class ReloadQueue:
    """Calls `reload(model_index, is_forced)` on a background thread. Any thread may submit."""

    def __init__(self, reload: Callable[[int, bool], ModelRecord]) -> None:
        self._reload = reload
        self._pending: dict[int, _Reload] = {}
        self._running: _Reload | None = None
        self._is_canceled = False
        self._lock = threading.Lock()

    def submit(self, model_index: int, *, is_forced: bool) -> Future[ModelRecord]:
        """Return the future of a reload that reads the file after this call."""
        with self._lock:
            if self._is_canceled:
                raise _create_canceled_error()
            if (reload := self._pending.get(model_index)) is None:
                reload = self._pending[model_index] = _Reload()
                # The future is shared, so one caller must not be able to cancel it.
                reload.future.set_running_or_notify_cancel()
            reload.is_forced |= is_forced
            self._start_next_reload()
            return reload.future

    def cancel(self) -> None:
        """Fail the running reload and all pending and later ones, without waiting."""
        with self._lock:
            self._is_canceled = True
            for reload in (self._running, *self._pending.values()):
                if reload and not reload.future.done():
                    reload.future.set_exception(_create_canceled_error())
            self._pending.clear()

    def _start_next_reload(self) -> None:
        if self._running is None and self._pending:
            model_index = next(iter(self._pending))
            self._running = self._pending.pop(model_index)
            arguments = model_index, self._running
            threading.Thread(
                target=self._execute_reload, args=arguments, name="reload", daemon=True
            ).start()

    def _execute_reload(self, model_index: int, reload: _Reload) -> None:
        result: ModelRecord | Exception
        try:
            result = self._reload(model_index, reload.is_forced)
        except Exception as error:
            result = error
        with self._lock:
            self._running = None
            if self._is_canceled:
                return
            self._start_next_reload()
        if isinstance(result, Exception):
            reload.future.set_exception(result)
        else:
            reload.future.set_result(result)


def _create_canceled_error() -> UnavailableError:
    return UnavailableError("the reload was canceled: the server is shutting down")
