"""The web page at `/`."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

STATIC_DIRECTORY = Path(__file__).parents[2] / "static"

_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'self'"

router = APIRouter(include_in_schema=False)


@router.get("/")
async def get_page() -> Response:
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
    return FileResponse(STATIC_DIRECTORY / "index.html", headers=headers)
