"""Typed clients for the HTTP API."""

from yoloserve.client.async_client import AsyncClient
from yoloserve.client.encoding import Query
from yoloserve.client.responses import ServerError
from yoloserve.client.sync_client import Client

__all__ = ["AsyncClient", "Client", "Query", "ServerError"]
