"""Writes ETDumps from ExecuTorch's published schema. Everything follows what refers to it, as offsets are unsigned."""

import struct


def event(name, start, end, instruction=-1, *, inner=False, metadata=b""):
    """Times are in nanoseconds. An `inner` event is one that a delegate names."""
    fields = {4 if inner else 0: name.encode(), 6: ("<Q", start), 7: ("<Q", end)}
    return {
        0: fields
        | ({2: ("<i", instruction)} if instruction != -1 else {})
        | ({5: metadata} if metadata else {})
    }


def dump(blocks):
    out = bytearray(b"\0" * 8 + b"ED00")
    _refer(out, 4, {1: [{0: b"Execute", 3: list(events)} for events in blocks]})
    struct.pack_into("<I", out, 0, len(out) - 4)
    return bytes(out)


def _refer(out, at, value):
    if isinstance(value, dict):
        start = _table(out, value)
    else:
        start = len(out)
        out += struct.pack("<I", len(value)) + (
            value + b"\0" if isinstance(value, bytes) else bytes(4 * len(value))
        )
        for n, item in enumerate(value if isinstance(value, list) else ()):
            _refer(out, start + 4 + 4 * n, item)
    struct.pack_into("<I", out, at, start - at)


def _table(out, fields):
    count, layout = max(fields) + 1, len(out)
    offsets = [4 + 8 * n if n in fields else 0 for n in range(count)]
    out += struct.pack(f"<{2 + count}H", 4 + 2 * count, 4 + 8 * count, *offsets)
    start = len(out)
    out += struct.pack("<i", start - layout) + bytes(8 * count)
    for n, value in fields.items():
        if isinstance(value, tuple):
            struct.pack_into(value[0], out, start + offsets[n], value[1])
        else:
            _refer(out, start + offsets[n], value)
    return start
