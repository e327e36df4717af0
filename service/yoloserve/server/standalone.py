"""The API server of a process that also runs the engines."""

import socket

from yoloserve.core.model_loader import LocalModelRegistry
from yoloserve.core.service import Service
from yoloserve.server.api_server import ApiServer
from yoloserve.settings import Settings


class StandaloneServer(ApiServer):
    """Cancels the reloads at shutdown, which would otherwise wait for the requests for them."""

    def __init__(self, settings: Settings, models: LocalModelRegistry, cpu_count: int) -> None:
        service = Service(settings, models, cpu_count)
        service.metrics.track_process(service.ledger)
        super().__init__(service)
        self._reloads = models.reloads

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._reloads.cancel()
        await super().shutdown(sockets)
