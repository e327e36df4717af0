"""Parses multipart form data as it arrives, so that the body is never held a second time."""

import codecs
from dataclasses import dataclass, field

import multipart

from yolomodel.errors import MAX_QUOTED_LENGTH
from yoloserve.api.body import ByteBuffer
from yoloserve.api.uploads import MAX_FIELD_BYTES, MAX_FIELD_COUNT, Form, Upload, check_image_count
from yoloserve.errors import BadRequestError, TooLargeError


@dataclass(slots=True, kw_only=True)
class _Part:
    name: str
    filename: str | None
    may_be_text: bool
    """Some clients omit filenames, so a field must also be UTF-8."""
    content: ByteBuffer = field(default_factory=ByteBuffer)
    text: str | None = None


class MultipartReader:
    """Call `write` with each chunk of the body, and then `finish`."""

    def __init__(self, boundary: str, max_images: int) -> None:
        self._max_images = max_images
        self._parts: list[_Part] = []
        self._field_bytes = 0
        try:
            # Latin-1 accepts any bytes, so that an invalid filename cannot fail its image.
            self._parser = multipart.PushMultipartParser(boundary, header_charset="latin-1")
        except multipart.MultipartError as error:
            raise _create_syntax_error(error) from None

    def write(self, chunk: bytes) -> None:
        """An empty `chunk` ends the body."""
        if self._parser.closed:
            return
        try:
            for event in self._parser.parse(chunk):
                if isinstance(event, multipart.MultipartSegment):
                    self._start_part(event)
                    continue
                part = self._parts[-1]
                if event is not None:
                    part.content.write(event)
                is_complete = event is None
                is_too_long = self._field_bytes + part.content.size > MAX_FIELD_BYTES
                if part.may_be_text and (is_complete or is_too_long):
                    self._decode_text(part, is_complete=is_complete)
        except multipart.MultipartError as error:
            raise _create_syntax_error(error) from None

    def finish(self) -> Form:
        self.write(b"")
        image_part_names = {part.name for part in self._parts if part.text is None}
        form = Form()
        for part in self._parts:
            # Text under the same name as images is an invalid image, unless it is a browser's empty
            # file input, which has an empty filename.
            if part.text is None or (part.name in image_part_names and part.filename != ""):
                content = part.content.get_bytes()
                form.uploads.append(Upload(filename=part.filename or None, content=content))
            elif part.name == "classes" and part.name in form.fields:
                form.fields[part.name] += f",{part.text}"
            else:
                form.fields[part.name] = part.text
        check_image_count(len(form.uploads), self._max_images)
        return form

    def _start_part(self, segment: multipart.MultipartSegment) -> None:
        check_image_count(len(self._parts) + 1 - MAX_FIELD_COUNT, self._max_images)
        filename = segment.filename and segment.filename.encode("latin-1").decode(errors="replace")
        may_be_text = not filename or filename.lower().endswith(".json")
        part = _Part(name=segment.name or "", filename=filename, may_be_text=may_be_text)
        self._parts.append(part)

    def _decode_text(self, part: _Part, *, is_complete: bool) -> None:
        decoder = codecs.getincrementaldecoder("utf-8-sig")()
        try:
            text = decoder.decode(part.content.get_bytes(), final=is_complete)
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:  # An uncompressed dark image is valid UTF-8.
            part.may_be_text = False
            return
        self._field_bytes += part.content.size
        if self._field_bytes > MAX_FIELD_BYTES:
            raise TooLargeError(
                f"{part.name[:MAX_QUOTED_LENGTH]}: the text fields exceed the limit of "
                f"{MAX_FIELD_BYTES:,} bytes"
            )
        part.text = text


def _create_syntax_error(error: multipart.MultipartError) -> BadRequestError:
    return BadRequestError(f"the multipart body is malformed or truncated: {error}")
