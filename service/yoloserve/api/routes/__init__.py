"""One module per protocol. Each is a thin adapter over `core.service`."""

from yoloserve.api.route_table import RouteGroup
from yoloserve.api.routes import anchors, deepstack, detect, kserve, models, page, status

ROUTE_GROUPS = (
    detect.ROUTES,
    RouteGroup(router=anchors.router),
    status.ROUTES,
    RouteGroup(router=models.router),
    deepstack.ROUTES,
    kserve.ROUTES,
    RouteGroup(router=page.router, public_paths={"/"}),
)
