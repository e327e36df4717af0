"""Extracts the images and fields of a body: a raw image, multipart form data, or JSON."""

import codecs
from collections.abc import Collection

import multipart

from yoloserve.api.auth import authenticate_request, is_authenticated
from yoloserve.api.body import read_body, stream_body
from yoloserve.api.context import RequestContext
from yoloserve.api.json_body import read_json_images
from yoloserve.api.multipart_body import MultipartReader
from yoloserve.api.uploads import Form, Upload
from yoloserve.core.admission import Reservation
from yoloserve.errors import BadRequestError


async def read_form(context: RequestContext, json_parameters: Collection[str] = ()) -> Form:
    """Read and parse the body. Its content, not Content-Type, distinguishes JSON from an image.

    `json_parameters` are the keys that a JSON body may have in addition to `images`.
    """
    context.service.check_queue_capacity()
    if boundary := get_multipart_boundary(context):
        return _require_uploads(await _read_multipart(context, boundary), is_multipart=True)
    body = await read_body(context)
    if body[:64].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        form = await read_json_images(context, body, json_parameters)
        context.reservation.release_working_memory()  # The images replace the larger body.
        return _require_uploads(form, is_multipart=False)
    return Form(uploads=[Upload(content=body)])


async def read_authenticated_form(context: RequestContext) -> Form:
    """Like `read_form`, for a route whose clients may send the API key in the field `api_key`.

    Until the key is checked, the body is only split into its parts, and uses a separate quota.
    """
    if is_authenticated(context):
        return await read_form(context)
    form = Form()
    if boundary := get_multipart_boundary(context):
        context.reservation = Reservation(context.service.admission, is_authenticated=False)
        form = await _read_multipart(context, boundary)
    authenticate_request(context, form.fields.get("api_key", ""))
    context.reservation.mark_authenticated()
    return _require_uploads(form, is_multipart=True)


def get_multipart_boundary(context: RequestContext) -> str | None:
    """Return the boundary, or None if the body is not multipart."""
    content_type = context.headers.get(b"content-type", b"")
    if not content_type.lower().startswith(b"multipart/"):
        return None
    options: dict[str, str] = multipart.parse_options_header(content_type.decode("latin-1"))[1]
    return options.get("boundary")


async def _read_multipart(context: RequestContext, boundary: str) -> Form:
    reader = MultipartReader(boundary, context.service.settings.max_images)
    await stream_body(context, reader.write)
    return reader.finish()


def _require_uploads(form: Form, *, is_multipart: bool) -> Form:
    if not form.uploads:
        hint = "; with curl, send one as -F image=@FILE" if is_multipart else ""
        raise BadRequestError("the request contains no image" + hint)
    return form
