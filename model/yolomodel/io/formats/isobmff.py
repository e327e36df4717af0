"""The ISO base media file format, which contains HEIC and AVIF images."""

import struct
from collections.abc import Iterator

from yolomodel.arrays import Size
from yolomodel.errors import ImageTooLargeError

MAX_ENTRIES = 20_000
"""The limit of the boxes in one container, and of the items or extents in a file."""

MAX_METADATA_BYTES = 64 << 20
"""The limit of the metadata, counted once for each image that it could describe."""

_BOX_HEADER = struct.Struct(">I4s")
_VERSION_AND_FLAGS_BYTES = 4
_MAX_BRAND_BYTES = 256
_FILE_OFFSET_METHOD = 0
_METADATA_TYPES = (b"Exif", b"mime", b"uri ")
_HIDDEN_FLAG = 1


class _FieldReader:
    """Reads consecutive big-endian integers."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._offset = 0

    def read_integer(self, byte_count: int) -> int:
        self._offset += byte_count
        if self._offset > len(self._data):
            raise ValueError("a box ends before its last field")
        return int.from_bytes(self._data[self._offset - byte_count : self._offset])


class HeifContainer:
    """The items and properties that a file's `meta` box lists."""

    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        meta = _find_box(self._data, b"meta")[_VERSION_AND_FLAGS_BYTES:]
        self._item_list = _find_box(meta, b"iinf")
        self._item_locations = _find_box(meta, b"iloc")
        self._properties = _find_box(_find_box(meta, b"iprp"), b"ipco")

    def get_properties(self, box_type: bytes) -> list[memoryview]:
        """Return the payloads of the properties of one type, for all items."""
        return [payload for key, payload in _iterate_boxes(self._properties) if key == box_type]

    def read_item_sizes(self) -> list[Size]:
        """Return the declared sizes of all images, tiles and auxiliary images."""
        return [struct.unpack_from(">4xII", box) for box in self.get_properties(b"ispe")]

    def read_items(self, item_type: bytes) -> list[list[memoryview]]:
        """Return the extents of each item of one type. Raise if the file lacks one."""
        item_ids = {item_id for item_id, key, _ in self._iterate_items() if key == item_type}
        items: dict[int, list[memoryview]] = {}
        for item_id, offset, length in self._iterate_extents():
            if item_id in item_ids:
                if offset + length > len(self._data):
                    raise ValueError("the file ends before its image data does")
                extent = self._data[offset : offset + length if length else None]
                items.setdefault(item_id, []).append(extent)
        return list(items.values())

    def check_metadata_size(self) -> None:
        """Raise if opening the file would take much memory: each image copies its metadata."""
        items = (extents for key in _METADATA_TYPES for extents in self.read_items(key))
        byte_count = len(self._properties) + sum(sum(map(len, extents)) for extents in items)
        image_count = sum(
            key not in _METADATA_TYPES and not is_hidden
            for _, key, is_hidden in self._iterate_items()
        )
        if byte_count * max(image_count, 1) > MAX_METADATA_BYTES:
            raise ImageTooLargeError(
                f"the file has {byte_count:,} bytes of metadata for each of {image_count} images: "
                f"the limit is {MAX_METADATA_BYTES:,} in total"
            )

    def _iterate_items(self) -> Iterator[tuple[int, bytes, bool]]:
        """Yield the id and type of each item, and whether it is hidden, as a tile is."""
        if not self._item_list:
            return
        count_bytes = 4 if self._item_list[0] else 2
        for _, entry in _iterate_boxes(self._item_list[_VERSION_AND_FLAGS_BYTES + count_bytes :]):
            entry_format = ">3xBI2x4s" if entry[0] > 2 else ">3xBH2x4s"
            flags, item_id, item_type = struct.unpack_from(entry_format, entry)
            yield item_id, item_type, bool(flags & _HIDDEN_FLAG)

    def _iterate_extents(self) -> Iterator[tuple[int, int, int]]:
        """Yield the item id, file offset and length of each extent."""
        if not self._item_locations:
            return
        version = self._item_locations[0]
        reader = _FieldReader(self._item_locations[_VERSION_AND_FLAGS_BYTES:])
        offset_bytes, length_bytes = divmod(reader.read_integer(1), 16)
        base_offset_bytes, index_bytes = divmod(reader.read_integer(1), 16)
        id_bytes = 4 if version == 2 else 2
        entry_count = 0
        for _ in range(reader.read_integer(id_bytes)):
            item_id = reader.read_integer(id_bytes)
            method = reader.read_integer(2 if version else 0) % 16
            reader.read_integer(2)  # The data reference index.
            base_offset = reader.read_integer(base_offset_bytes)
            extent_count = reader.read_integer(2)
            entry_count += max(extent_count, 1)
            _check_entry_count(entry_count)
            for _ in range(extent_count):
                reader.read_integer(index_bytes if version else 0)
                offset = base_offset + reader.read_integer(offset_bytes)
                length = reader.read_integer(length_bytes)
                if method == _FILE_OFFSET_METHOD:
                    yield item_id, offset, length


def read_brands(data: bytes) -> set[bytes]:
    """Return the major and compatible brands, or none if `data` has another container format."""
    if not data.startswith(b"ftyp", 4):
        return set()
    end = min(int.from_bytes(data[:4]), _MAX_BRAND_BYTES)
    return {data[offset : offset + 4] for offset in range(_BOX_HEADER.size, end, 4)}


def _check_entry_count(entry_count: int) -> None:
    if entry_count > MAX_ENTRIES:
        raise ImageTooLargeError(
            f"the image has more than the limit of {MAX_ENTRIES:,} boxes or extents"
        )


def _iterate_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    offset = 0
    box_count = 0
    while offset + _BOX_HEADER.size <= len(data):
        box_count += 1
        _check_entry_count(box_count)
        length, box_type = _BOX_HEADER.unpack_from(data, offset)
        payload_start = offset + _BOX_HEADER.size
        if length == 1:  # A 64-bit length follows.
            length = int.from_bytes(data[payload_start : payload_start + 8])
            payload_start += 8
        offset = max(offset + length, payload_start) if length else len(data)
        yield box_type, data[payload_start:offset]


def _find_box(data: memoryview, box_type: bytes) -> memoryview:
    """Return the payload of the first box of one type, which is empty if there is none."""
    return next((payload for key, payload in _iterate_boxes(data) if key == box_type), data[:0])
