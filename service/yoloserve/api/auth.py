"""Authentication with an API key."""

import hmac

from yoloserve.api.context import RequestContext
from yoloserve.errors import UnauthorizedError


def authenticate_request(context: RequestContext, form_key: str = "") -> None:
    """Raise unless the server has no API key, or the key is in a header or equals `form_key`."""
    if is_authenticated(context, form_key):
        return
    if any(_get_provided_keys(context, form_key)):
        raise UnauthorizedError("the API key is wrong")
    raise UnauthorizedError("this server requires an API key: send `Authorization: Bearer KEY`")


def is_authenticated(context: RequestContext, form_key: str = "") -> bool:
    api_key = context.service.settings.api_key
    if api_key is None:
        return True
    expected = api_key.get_secret_value().encode()
    return any(hmac.compare_digest(key, expected) for key in _get_provided_keys(context, form_key))


def _get_provided_keys(context: RequestContext, form_key: str) -> tuple[bytes, ...]:
    scheme, _, credentials = context.headers.get(b"authorization", b"").partition(b" ")
    bearer_token = credentials.strip() if scheme.lower() == b"bearer" else b""
    return bearer_token, context.headers.get(b"x-api-key", b""), form_key.encode()
