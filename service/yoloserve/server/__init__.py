"""The server's processes.

With one worker, a single process runs the engine and the API server. With more, the engine process
also supervises the workers and dispatches connections to them, and each worker runs an API server:
HTTP, preprocessing and postprocessing.
"""

from yoloserve.server.launcher import run_server

__all__ = ["run_server"]
