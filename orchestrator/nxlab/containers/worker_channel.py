"""Messages between the coordinator and a worker container: a JSON header and a body of bytes.

This file is also sent into the container, so it uses only the standard library.
"""

import faulthandler
import json
import os
import select
import struct
from collections.abc import Callable
from typing import Any

Message = tuple[dict[str, Any], bytes]

MAX_REPLY_BYTES = 1024**3
_SIZES = struct.Struct(">QQ")


def encode(header: dict[str, Any], body: bytes = b"") -> bytes:
    text = json.dumps(header).encode()
    return _SIZES.pack(len(text), len(body)) + text + body


def decode(read: Callable[[int], bytes], max_bytes: float = MAX_REPLY_BYTES) -> Message:
    """`read` returns exactly as many bytes as it is asked for. Raises ValueError for anything but a message."""
    header_size, body_size = _SIZES.unpack(read(_SIZES.size))
    if header_size + body_size > max_bytes:
        raise ValueError("the message is too large")
    header = json.loads(read(header_size))
    if not isinstance(header, dict):
        raise ValueError("the header is not an object")
    return header, read(body_size)


def serve(start: Callable[[], Callable[[dict[str, Any], bytes], Message]]) -> None:
    """Inside the container: answers requests until the coordinator goes away or has long been silent."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever a library reads or prints must stay off the channel.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    watchdog_log = os.dup(2)
    handle = start()
    while select.select([requests], [], [], float(os.environ["NXLAB_IDLE_S"]))[0] and requests.peek(1):
        # Ends a request that hangs after the coordinator has died.
        faulthandler.dump_traceback_later(float(os.environ["NXLAB_STUCK_S"]), exit=True, file=watchdog_log)
        replies.write(encode(*handle(*decode(requests.read, float("inf")))))
        replies.flush()
        faulthandler.cancel_dump_traceback_later()
    os._exit(0)
