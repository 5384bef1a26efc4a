"""LEB128: a whole number in bytes of 7 bits each, lowest first. The top bit says that another follows."""

_MOST_BYTES = 7  # so that every number is exact as a float


def pack_leb128(number: int) -> bytes:
    """Return a number that is not negative."""
    data = bytearray()
    while number >= 128:
        data.append(number % 128 + 128)
        number //= 128
    return bytes([*data, number])


def read_leb128(data: bytes, at: int) -> tuple[int, int]:
    """Return the number that begins at `at`, and where the data goes on."""
    number = 0
    for place, byte in enumerate(data[at : at + _MOST_BYTES]):
        number |= byte % 128 << 7 * place
        if byte < 128:
            return number, at + place + 1
    raise ValueError("a message ends within its header, or holds a number that is too long")
