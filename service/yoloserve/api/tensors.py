"""Converts between KServe v2 tensors, in JSON or in Triton's binary form, and our own types."""

import math
from collections.abc import Buffer, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from yolomodel.errors import MAX_QUOTED_LENGTH, ImageError, OptionError
from yolomodel.inference.detections import Detections
from yoloserve.api.base64_images import decode_json_base64
from yoloserve.errors import BadRequestError, TooLargeError
from yoloserve.schemas.kserve import InferRequest, InferRequestData, RequestInput, TensorMetadata

INPUT_TENSORS = [TensorMetadata(name="image", datatype="BYTES", shape=[-1])]
OUTPUT_TENSORS = [
    TensorMetadata(name="num_detections", datatype="INT32", shape=[-1, 1]),
    TensorMetadata(name="boxes", datatype="FP32", shape=[-1, -1, 4]),
    TensorMetadata(name="scores", datatype="FP32", shape=[-1, -1]),
    TensorMetadata(name="class_ids", datatype="INT32", shape=[-1, -1]),
]

MAX_METADATA_BYTES = 64 << 10

_LENGTH_PREFIX_BYTES = 4


def parse_request(
    body: bytes, json_length: int, max_images: int
) -> tuple[InferRequest, list[bytes]]:
    """Return the JSON in the first `json_length` bytes of `body`, and the encoded images."""
    if json_length > len(body):
        raise BadRequestError(f"the JSON length {json_length} exceeds the body's {len(body)} bytes")
    view = memoryview(body)
    if json_length > MAX_METADATA_BYTES:
        [tensor] = _decode_json(view[:json_length], InferRequestData).inputs
        if json_length - sum(map(len, tensor.data or ())) > MAX_METADATA_BYTES:
            raise TooLargeError(f"the JSON outside `data` exceeds {MAX_METADATA_BYTES:,} bytes")
    request = _decode_json(view[:json_length], InferRequest)
    return request, _extract_images(request.inputs[0], view[json_length:], max_images)


def create_output_arrays(results: Sequence[Detections]) -> dict[str, NDArray[Any]]:
    """Return the `OUTPUT_TENSORS`, padded with zeros and a class id of -1 to the longest result."""
    shape = (len(results), max(1, *map(len, results)))
    boxes = np.zeros((*shape, 4), "<f4")
    scores = np.zeros(shape, "<f4")
    class_ids = np.full(shape, -1, "<i4")
    for index, detections in enumerate(results):
        boxes[index, : len(detections)] = detections.rounded_boxes
        scores[index, : len(detections)] = detections.scores
        class_ids[index, : len(detections)] = detections.class_ids
    counts = np.array([[len(detections)] for detections in results], "<i4")
    return {"num_detections": counts, "boxes": boxes, "scores": scores, "class_ids": class_ids}


def describe_output(name: str, array: NDArray[Any], *, is_binary: bool) -> dict[str, Any]:
    """Return the JSON form of an output. A binary output's data follows the JSON."""
    datatype = "FP32" if array.dtype.kind == "f" else "INT32"
    output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
    if is_binary:
        output["parameters"] = {"binary_data_size": array.nbytes}
    else:
        output["data"] = array.ravel()
    return output


def _decode_json[T](text: Buffer, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=schema)
    except msgspec.ValidationError as error:
        raise OptionError(str(error)[-3 * MAX_QUOTED_LENGTH :]) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequestError(f"the request is not valid JSON: {error}") from None


def _extract_images(tensor: RequestInput, binary_data: memoryview, max_images: int) -> list[bytes]:
    """Return the encoded images of the input. `binary_data` is the body after its JSON."""
    is_bytes = tensor.datatype == "BYTES"
    image_count = math.prod(tensor.shape if is_bytes else tensor.shape[:-1])
    if image_count > max_images:
        raise TooLargeError(f"the input has {image_count} images, max_images={max_images}")
    if not image_count:
        raise BadRequestError("the input contains no image")
    declared_size = tensor.parameters.binary_data_size
    if len(binary_data) != (declared_size or 0):
        raise BadRequestError(
            f"binary_data_size is {declared_size}, but {len(binary_data)} bytes follow the JSON"
        )
    if declared_size is None:
        images = _decode_json_data(tensor)
    elif is_bytes:
        images = _split_elements(binary_data, image_count)
    else:
        images = _split_rows(binary_data, tensor.shape)
    if len(images) != image_count:
        raise BadRequestError(f"shape {tensor.shape} does not match the {len(images)} elements")
    return images


def _decode_json_data(tensor: RequestInput) -> list[bytes]:
    if tensor.datatype != "BYTES" or tensor.data is None:
        raise OptionError("inputs[0]: expected BYTES with base64 `data`, or binary tensor data")
    images = []
    for element in tensor.data:
        if memoryview(element)[0] == ord("["):  # The nested form of shape [N, 1].
            [element] = _decode_json(element, tuple[msgspec.Raw])
        if memoryview(element)[0] != ord('"'):
            raise BadRequestError("each element of `data` must be a base64 string")
        if isinstance(image := decode_json_base64(element), ImageError):
            raise image
        images.append(image)
    return images


def _split_elements(data: memoryview, count: int) -> list[bytes]:
    """Each element is a little-endian uint32 length, followed by that many bytes."""
    elements: list[bytes] = []
    end = 0
    while len(elements) < count and end < len(data):
        start = end + _LENGTH_PREFIX_BYTES
        end = start + int.from_bytes(data[end:start], "little")
        elements.append(data[start:end].tobytes())
    if end != len(data):
        raise BadRequestError(
            f"the {len(data)} bytes of binary data are not {count} BYTES elements"
        )
    return elements


def _split_rows(data: memoryview, shape: list[int]) -> list[bytes]:
    if math.prod(shape) != len(data) or not data:
        raise BadRequestError(
            f"UINT8 shape {shape} does not match {len(data)} bytes of binary data"
        )
    return [data[start : start + shape[-1]].tobytes() for start in range(0, len(data), shape[-1])]
