import json

import pytest

from yoloserve.observability.log_formats import format_json_line, format_text_line

REQUEST = {
    "time": 0.0,
    "level": "info",
    "message": "request",
    "request_id": "ab12",
    "method": "POST",
    "route": "/detect",
    "status": 200,
    "ms": 5.5,
}


def test_format_text_line_summarizes_request():
    line = format_text_line(REQUEST | {"model": "my model"}).decode()
    assert line[9:] == "INFO    POST /detect 200 5.5 ms request_id=ab12 model='my model'\n"


@pytest.mark.parametrize("field", ["message", "path", "detail"])
def test_log_formats_keep_client_text_on_one_printable_line(field):
    text = "a\r\n12:00:00 ERROR \x1b[2J\u202e\udcff é"
    line = format_text_line(REQUEST | {field: text}).decode()
    assert line.removesuffix("\n").isprintable()
    assert r"a\r\n12:00:00 ERROR \x1b[2J\u202e\udcff é" in line
    [json_line] = format_json_line(REQUEST | {field: text}).splitlines()
    assert json.loads(json_line)[field] == text.replace("\udcff", "?")
