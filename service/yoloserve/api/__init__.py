"""The HTTP API."""

from yoloserve.api.app import create_app

__all__ = ["create_app"]
