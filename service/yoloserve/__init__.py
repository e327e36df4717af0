"""The yoloserve server, its command line and its client."""

from yoloserve.client import AsyncClient, Client, ServerError
from yoloserve.schemas.detection import Detection, Failure, Result

__all__ = ["AsyncClient", "Client", "Detection", "Failure", "Result", "ServerError"]
