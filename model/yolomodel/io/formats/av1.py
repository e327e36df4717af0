"""The frame size in an AV1 bitstream, which can exceed the size that its container declares."""

from yolomodel.arrays import Size

_SEQUENCE_HEADER_TYPE = 1
_MAX_SEQUENCE_HEADER_BYTES = 512
_MAX_UNIT_COUNT = 16
_MAX_LENGTH_BYTES = 8
_MAX_LEVEL_WITHOUT_TIER = 7


class _BitReader:
    def __init__(self, data: memoryview) -> None:
        self._value = int.from_bytes(data)
        self._remaining_bits = 8 * len(data)

    def read_bits(self, count: int) -> int:
        self._remaining_bits -= count
        if self._remaining_bits < 0:
            raise ValueError("the AV1 sequence header ends before its frame size")
        return self._value >> self._remaining_bits & ((1 << count) - 1)


def read_frame_sizes(data: memoryview) -> list[Size]:
    """Return the maximum frame size of each sequence header among the first bitstream units."""
    sizes = []
    offset = 0
    for _ in range(_MAX_UNIT_COUNT):
        if offset >= len(data):
            break
        unit_header = data[offset]
        offset += 2 if unit_header & 0x04 else 1
        length = len(data) - offset
        if unit_header & 0x02:
            length, offset = _read_leb128(data, offset)
        if unit_header >> 3 == _SEQUENCE_HEADER_TYPE:
            sizes.append(_read_frame_size(_BitReader(data[offset:][:_MAX_SEQUENCE_HEADER_BYTES])))
        offset += length
    return sizes


def _read_leb128(data: memoryview, offset: int) -> tuple[int, int]:
    """Return a variable-length integer, and the offset after it."""
    value = 0
    for index in range(_MAX_LENGTH_BYTES):
        byte = data[offset + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return value, offset + index + 1


def _read_frame_size(reader: _BitReader) -> Size:
    """Follow `sequence_header_obu`, section 5.5 of the AV1 specification."""
    reader.read_bits(4)  # seq_profile, still_picture
    if reader.read_bits(1):  # reduced_still_picture_header
        reader.read_bits(5)  # seq_level_idx
    else:
        _skip_operating_points(reader)
    width_bits = reader.read_bits(4) + 1
    height_bits = reader.read_bits(4) + 1
    return reader.read_bits(width_bits) + 1, reader.read_bits(height_bits) + 1


def _skip_operating_points(reader: _BitReader) -> None:
    delay_bits = 0
    if reader.read_bits(1):  # timing_info_present_flag
        reader.read_bits(64)  # num_units_in_display_tick, time_scale
        if reader.read_bits(1):  # equal_picture_interval
            leading_zero_count = 0
            while not reader.read_bits(1):
                leading_zero_count += 1
            reader.read_bits(leading_zero_count)
        if reader.read_bits(1):  # decoder_model_info_present_flag
            delay_bits = reader.read_bits(5) + 1
            reader.read_bits(42)  # The rest of decoder_model_info
    has_display_delay = reader.read_bits(1)
    for _ in range(reader.read_bits(5) + 1):
        reader.read_bits(12)  # operating_point_idc
        if reader.read_bits(5) > _MAX_LEVEL_WITHOUT_TIER:
            reader.read_bits(1)  # seq_tier
        if delay_bits and reader.read_bits(1):
            reader.read_bits(2 * delay_bits + 1)  # operating_parameters_info
        if has_display_delay and reader.read_bits(1):
            reader.read_bits(4)  # initial_display_delay_minus_1
