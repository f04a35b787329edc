"""The script writes its messages and its report in one format: "NAME LENGTH", a newline, the text, a newline."""

import io
import re
from collections.abc import Iterator
from typing import Protocol

from nxlab_agent.errors import Fault, LabError

_HEADER = re.compile(rb"([\w./-]+) (\d{1,8})\n")
_MAX_HEADER_BYTES = 256


class Source(Protocol):
    def read(self, size: int, /) -> bytes: ...
    def readline(self, limit: int, /) -> bytes: ...


def read_records(source: Source) -> Iterator[tuple[str, bytes]]:
    """Reads no further than the record it yields, so other data may follow."""
    while line := source.readline(_MAX_HEADER_BYTES):
        if header := _HEADER.fullmatch(line):
            size = int(header[2])
            body = source.read(size + 1)
            if len(body) == size + 1 and body.endswith(b"\n"):
                yield header[1].decode(), body[:-1]
                continue
        raise LabError(
            Fault.DEVICE, "cut-transfer", f"The phone's answer is cut or garbled at {line[:80]!r}."
        )


def record(name: str, body: bytes) -> bytes:
    return b"%s %d\n%s\n" % (name.encode(), len(body), body)


def parse_records(data: bytes) -> dict[str, str]:
    """A later record replaces an earlier one of the same name."""
    return {name: text.decode(errors="replace") for name, text in read_records(io.BytesIO(data))}
