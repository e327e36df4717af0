"""A mock HTTP server that records the requests that it receives."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer


@contextmanager
def run_recording_server(handler_class, host="127.0.0.1", **handler_options):
    """Yield the server's URL, and a list to which each request's target is appended."""
    request_targets = []

    class RecordingHandler(handler_class):
        def log_request(self, *_):
            request_targets.append(self.path)

    with HTTPServer((host, 0), partial(RecordingHandler, **handler_options)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}", request_targets
        finally:
            server.shutdown()
