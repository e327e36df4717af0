"""What the layers outside the router must know about a path, as each protocol declares it."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter
from starlette.responses import Response
from starlette.routing import Route, compile_path

from yoloserve.errors import HttpError, serialize_error

if TYPE_CHECKING:
    from yoloserve.api.context import RequestContext

type ErrorFormatter = Callable[[HttpError], dict[str, Any]]
type DirectEndpoint = Callable[[RequestContext], Awaitable[Response]]

UNKNOWN_ROUTE_LABEL = "other"


def format_native_error(error: HttpError) -> dict[str, Any]:
    return {"error": serialize_error(error)}


@dataclass(frozen=True, kw_only=True)
class RouteGroup:
    """The routes of one protocol. A path is a template of `router`, such as `/models/{name}`."""

    router: APIRouter
    public_paths: Collection[str] = ()
    """These need no API key."""
    body_key_paths: Collection[str] = ()
    """These accept the API key in the body, so their endpoints call `read_authenticated_form`."""
    unlogged_paths: Collection[str] = ()
    """Probes and scrapes, which would fill the access log."""
    format_error: ErrorFormatter = format_native_error
    error_prefixes: tuple[str, ...] = ()
    """`format_error` also applies to the unknown paths that start with one of these."""
    direct_endpoints: Mapping[str, DirectEndpoint] = field(default_factory=dict)
    """POST handlers that bypass the router, which would select the same ones more slowly."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RoutePolicy:
    """How to treat the requests for one path."""

    label: str = UNKNOWN_ROUTE_LABEL
    """The path template. Unknown paths share a label, so that a client cannot create series."""
    pattern: re.Pattern[str] | None = None
    requires_header_key: bool = True
    is_logged: bool = True
    format_error: ErrorFormatter = format_native_error
    direct_endpoint: DirectEndpoint | None = None


_UNKNOWN_ROUTE = RoutePolicy()


class RouteTable:
    """Finds the policy of a path: an exact match first, then templates and prefixes in order."""

    def __init__(self, groups: Iterable[RouteGroup], extra: Mapping[str, RoutePolicy]) -> None:
        """`extra` has the templates that belong to no router, such as the static files."""
        policies = dict(extra)
        fallbacks = {}
        for group in groups:
            policies |= _build_policies(group)
            for prefix in group.error_prefixes:
                fallbacks[prefix + "{suffix:path}"] = RoutePolicy(format_error=group.format_error)
        self._exact = {path: policy for path, policy in policies.items() if "{" not in path}
        self._patterns: list[tuple[re.Pattern[str], RoutePolicy]] = [
            (compile_path(template)[0], policy)
            for template, policy in (policies | fallbacks).items()
            if template not in self._exact
        ]

    def get_policy(self, path: str) -> RoutePolicy:
        if policy := self._exact.get(path):
            return policy
        matches = (policy for pattern, policy in self._patterns if pattern.fullmatch(path))
        return next(matches, _UNKNOWN_ROUTE)


def _build_policies(group: RouteGroup) -> dict[str, RoutePolicy]:
    routes = {route.path: route for route in group.router.routes if isinstance(route, Route)}
    exempt_paths = {*group.public_paths, *group.body_key_paths}
    if unknown := {*exempt_paths, *group.unlogged_paths, *group.direct_endpoints} - routes.keys():
        raise ValueError(f"the router has no route for the declared paths {sorted(unknown)}")
    return {
        path: RoutePolicy(
            label=route.path_format,
            pattern=route.path_regex,
            requires_header_key=path not in exempt_paths,
            is_logged=path not in group.unlogged_paths,
            format_error=group.format_error,
            direct_endpoint=group.direct_endpoints.get(path),
        )
        for path, route in routes.items()
    }
