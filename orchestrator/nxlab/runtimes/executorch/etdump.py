"""Reads the timed events of an ETDump, which is a flatbuffer with its size in front."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_IDENTIFIER = b"ED00"
_U16, _I32, _U32, _U64 = (struct.Struct(f"<{code}") for code in "HiIQ")
# Fields' numbers in ExecuTorch's etdump_schema_flatcc.fbs.
_RUNS, _RUN_EVENTS, _PROFILE_EVENT = 1, 3, 0
_NAME, _INSTRUCTION, _DELEGATE_NUMBER, _DELEGATE_NAME, _METADATA, _START, _END = 0, 2, 3, 4, 5, 6, 7
_LEAST_ITEM_BYTES = 8  # an offset in a list, and the table that it leads to


class EtDumpError(ValueError):
    """The text ends a sentence that names the file."""


class Event(NamedTuple):
    name: str
    instruction: int  # -1 outside any
    is_in_delegate: bool
    start_ns: int
    end_ns: int
    metadata: memoryview

    @property
    def ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6


def read(content: bytes) -> list[list[Event]]:
    """Gives the events of each block. Loading has a block, and so has each call of the method."""
    if content[8:12] != _IDENTIFIER:
        raise EtDumpError("is not an ETDump" if content else "is empty")
    if _U32.size + _U32.unpack_from(content)[0] > len(content):
        raise EtDumpError("is cut short")
    reader = _Reader(content)
    try:
        return [list(reader.events(run)) for run in reader.tables(reader.follow(_U32.size), _RUNS)]
    except struct.error:
        raise EtDumpError("is damaged") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = memoryview(content)
        # Lists may share their items, so a small file could otherwise take any time.
        self._items_left = len(content) // _LEAST_ITEM_BYTES

    def follow(self, at: int) -> int:
        return at + self._at(_U32, at)

    def tables(self, table: int, field: int) -> list[int]:
        if not (at := self._field(table, field)):
            return []
        count = self._at(_U32, start := self.follow(at))
        self._items_left -= count
        if self._items_left < 0:
            raise EtDumpError("is damaged")
        return [self.follow(start + _U32.size * (1 + n)) for n in range(count)]

    def events(self, run: int) -> Iterator[Event]:
        for holder in self.tables(run, _RUN_EVENTS):
            if not (at := self._field(holder, _PROFILE_EVENT)):
                continue
            table = self.follow(at)
            inner, number = self._text(table, _DELEGATE_NAME), self._number(table, _DELEGATE_NUMBER, _I32, -1)
            start_ns, end_ns = (self._number(table, field, _U64, 0) for field in (_START, _END))
            if end_ns < start_ns:
                raise EtDumpError("has an event that ends before it starts")
            yield Event(
                inner or self._text(table, _NAME) or f"event {number}",
                self._number(table, _INSTRUCTION, _I32, -1),
                bool(inner) or number >= 0,
                start_ns,
                end_ns,
                self._bytes(table, _METADATA),
            )

    def _at(self, form: struct.Struct, at: int) -> int:
        if at < 0:  # struct would count from the end
            raise EtDumpError("is damaged")
        value: int = form.unpack_from(self._content, at)[0]
        return value

    def _field(self, table: int, field: int) -> int:
        """Gives a field's place, or 0 if the table leaves it out."""
        layout, entry = table - self._at(_I32, table), _U16.size * (2 + field)
        offset = self._at(_U16, layout + entry) if entry < self._at(_U16, layout) else 0
        return offset and table + offset

    def _number(self, table: int, field: int, form: struct.Struct, default: int) -> int:
        return self._at(form, at) if (at := self._field(table, field)) else default

    def _bytes(self, table: int, field: int) -> memoryview:
        if not (at := self._field(table, field)):
            return self._content[:0]
        size = self._at(_U32, start := self.follow(at))
        found = self._content[start + _U32.size :][:size]
        if len(found) < size:
            raise EtDumpError("is damaged")
        return found

    def _text(self, table: int, field: int) -> str:
        text = str(self._bytes(table, field)[:200], errors="replace")
        return text if text.isprintable() else "".join(filter(str.isprintable, text))
