"""The `wrong-output` fault: every value changes, and the file stays readable."""

import struct
import zlib
from pathlib import Path

# Bit 6 of a byte is a large step for an integer, and in a float's top byte a huge one.
_FLIP = bytes(value ^ 0x40 for value in range(256))
_DDS_HEADER_BYTES = 148
_PNG_HEADER_BYTES = 33  # the signature and IHDR


def in_place(path: Path) -> None:
    content = path.read_bytes()
    if content.startswith(b"\x89PNG"):
        path.write_bytes(_png(content))
        return
    is_npy = content.startswith(b"\x93NUMPY")
    header = 10 + int.from_bytes(content[8:10], "little") if is_npy else _DDS_HEADER_BYTES
    path.write_bytes(content[:header] + content[header:].translate(_FLIP))


def _png(content: bytes) -> bytes:
    packed, at = b"", _PNG_HEADER_BYTES
    while at < len(content):
        size, kind = struct.unpack_from(">I4s", content, at)
        packed += content[at + 8 : at + 8 + size] if kind == b"IDAT" else b""
        at += size + 12
    rows = zlib.decompress(packed)
    stride = len(rows) // int.from_bytes(content[20:24])
    spoilt = bytearray(rows.translate(_FLIP))
    spoilt[::stride] = rows[::stride]  # each row starts with its filter
    chunks = (b"IDAT" + zlib.compress(spoilt), b"IEND")
    return content[:_PNG_HEADER_BYTES] + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
