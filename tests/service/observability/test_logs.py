import errno
import json
import logging
import os
import pty
import re
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app
from yoloserve.observability.logs import ATOMIC_WRITE_BYTES, MAX_PENDING_ENTRIES, QueuedLogHandler


@pytest.fixture
def handler():
    return QueuedLogHandler()


@pytest.fixture
def logger(handler):
    logger = logging.Logger("test")
    logger.addHandler(handler)
    return logger


def collect_writes(handler):
    writes = []
    handler.write_pending(SimpleNamespace(write=lambda data: writes.append(data) or len(data)))
    return writes


def collect_entries(handler):
    return [json.loads(line) for line in b"".join(collect_writes(handler)).splitlines()]


def test_log_handler_writes_one_json_line_per_record(handler, logger):
    start_time = datetime.now(UTC).replace(microsecond=0)
    logger.warning("file %s", 'a\n"b"\udcff')
    [entry] = collect_entries(handler)
    assert start_time <= datetime.fromisoformat(entry.pop("time")) <= datetime.now(UTC)
    assert entry == {"level": "warning", "message": 'file a\n"b"?'}


def test_log_handler_reports_frames_but_omits_exception_message(handler, logger):
    def read_field():
        raise KeyError("secret")

    with pytest.raises(KeyError) as raised:
        read_field()
    logger.error("failed", exc_info=raised.value, extra={"model": "chess"})
    [entry] = collect_entries(handler)
    assert (entry["exception"], entry["model"]) == ("KeyError", "chess")
    line_number = read_field.__code__.co_firstlineno + 1
    assert len(entry["traceback"]) == 2
    assert entry["traceback"][-1] == f"{__file__}:{line_number} in {read_field.__qualname__}"
    assert "secret" not in str(entry)


def test_unexpected_exception_in_request_is_logged_with_its_frame(handler, monkeypatch):
    def submit_input(*_):
        raise KeyError("secret")

    engine = FakeEngineClient()
    engine.submit = submit_input
    monkeypatch.setattr(logging.getLogger("yoloserve"), "handlers", [handler])
    with run_app(engine) as app:
        assert app.http.post("/detect", content=draw_objects()).status_code == 500
    [entry] = collect_entries(handler)
    assert entry["traceback"][-1].endswith("submit_input")
    assert "secret" not in str(entry)


@pytest.mark.parametrize("free_bytes", [0, 10, 100])
def test_log_handler_resumes_on_new_line_and_counts_drops(handler, logger, free_bytes):
    drop_counts = []
    handler.drop_callback = drop_counts.append
    log = bytearray()

    def write_to_full_disk(data):
        if not (byte_count := min(len(data), free_bytes - len(log))):
            raise OSError(errno.ENOSPC, "No space left on device")
        log.extend(data[:byte_count])
        return byte_count

    for _ in range(3):
        logger.warning("before")
    handler.write_pending(SimpleNamespace(write=write_to_full_disk))
    drop_count = 3 - log.count(b"\n")
    logger.warning("after")
    lines = (log + b"".join(collect_writes(handler))).splitlines()
    assert [json.loads(line)["message"] for line in lines[-2:]] == [
        "after",
        f"dropped {drop_count} log lines that could not be written",
    ]
    assert sum(drop_counts) == drop_count > 0


def test_log_handler_writes_whole_lines_atomically(handler, logger):
    for index in range(200):
        logger.warning("x" * index)
    writes = collect_writes(handler)
    assert 1 < len(writes) < 20
    assert all(len(data) <= ATOMIC_WRITE_BYTES and data.endswith(b"\n") for data in writes)
    assert b"".join(writes).count(b"\n") == 200


def test_log_handler_drops_oldest_entries_when_reader_stalls(handler):
    for index in range(MAX_PENDING_ENTRIES + 5):
        handler.log_request({"index": index}, is_failure=True)
    *entries, report = collect_entries(handler)
    assert [entry["index"] for entry in entries] == list(range(5, MAX_PENDING_ENTRIES + 5))
    assert report["message"].startswith("dropped 5 log lines")


@pytest.mark.parametrize(
    ("level", "expected"), [("info", ["started", "request", "slow"]), ("warning", ["slow"])]
)
def test_configure_logging_filters_by_level_and_flushes_at_exit(level, expected):
    script = f"""
import logging
from yoloserve.observability import logs
logs.configure_logging({level!r})
logging.getLogger("yoloserve.test").info("started")
logging.getLogger("library").info("noise")
logs.handler.log_request({{}}, is_failure=False)
logging.getLogger("library").warning("slow")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert [json.loads(line)["message"] for line in result.stderr.splitlines()] == expected


def test_uncaught_exception_is_text_in_terminal_and_json_elsewhere():
    script = """
from yoloserve.observability import logs
logs.configure_logging("info")
logs.log_uncaught_exceptions()
raise ValueError("secret")
"""
    command = [sys.executable, "-c", script]
    entry = json.loads(subprocess.run(command, capture_output=True, check=False).stderr)
    assert (entry["exception"], entry["traceback"]) == ("ValueError", ["<string>:5 in <module>"])
    controller, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=False)
    summary, frame = os.read(controller, 4096).decode().splitlines()
    os.close(controller)
    os.close(terminal)
    assert re.fullmatch(r"\d\d:\d\d:\d\d ERROR +uncaught exception exception=ValueError", summary)
    assert frame == "    <string>:5 in <module>"
