import pytest
from fastapi import APIRouter

from yoloserve.api.route_table import RouteGroup, RouteTable

router = APIRouter(prefix="/v1")
for path in ("/{name}", "/list", "/{name}/ready"):
    router.add_api_route(path, lambda: None)


@pytest.mark.parametrize(
    ("path", "label", "requires_key", "has_own_errors"),
    [
        ("/v1/list", "/v1/list", True, True),
        ("/v1/cats", "/v1/{name}", True, True),
        ("/v1/cats/ready", "/v1/{name}/ready", False, True),
        ("/v1/a/b/ready", "other", True, True),
        ("/v2/cats/ready", "other", True, False),
    ],
)
def test_route_table_matches_templates_and_prefixes(path, label, requires_key, has_own_errors):
    group = RouteGroup(
        router=router,
        public_paths={"/v1/{name}/ready"},
        format_error=vars,
        error_prefixes=("/v1/",),
    )
    policy = RouteTable([group], {}).get_policy(path)
    assert (policy.label, policy.requires_header_key) == (label, requires_key)
    assert (policy.format_error is vars) == has_own_errors


def test_route_table_rejects_declared_path_without_route():
    with pytest.raises(ValueError, match="/v1/misspelled/path"):
        RouteTable([RouteGroup(router=router, public_paths={"/v1/misspelled/path"})], {})
