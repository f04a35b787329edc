"""The system server: it holds the device's state and runs the commands that native/client.c hands over."""

import contextlib
import os
import socket
import struct
import threading
import traceback
from typing import NoReturn

from virtual_device import commands
from virtual_device.call import Call, CommandError
from virtual_device.device import Device
from virtual_device.layout import STATE

_MAX_REQUEST_BYTES = 128 * 1024
_KILLED_BY_SIGPIPE = 141


def serve(zygote: socket.socket) -> NoReturn:
    STATE.mkdir(exist_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(STATE / "system"))
    (STATE / "system").chmod(0o666)
    listener.listen(128)
    device = Device(zygote, os.environ)
    while True:
        threading.Thread(target=_answer, args=(device, listener.accept()[0]), daemon=True).start()


def _answer(device: Device, connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        request, streams, _, _ = socket.recv_fds(connection, _MAX_REQUEST_BYTES, 3)
        try:
            if len(streams) != 3:
                return
            pid, uid, _ = struct.unpack(
                "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            folder, *words = os.fsdecode(request).split("\0")[:-1]
            status = _run(device, Call(connection, pid, uid, folder, *streams), words)
        finally:
            for fd in streams:
                os.close(fd)
        connection.send(bytes([status]))


def _run(device: Device, call: Call, words: list[str]) -> int:
    try:
        commands.run(device, call, words)
    except BrokenPipeError:
        return _KILLED_BY_SIGPIPE
    except CommandError as error:
        if str(error):
            call.complain(str(error))
        return error.status
    except Exception:
        call.complain(f"\nException occurred while executing '{words[0]}':\n{traceback.format_exc()}")
        return 255
    return 0
