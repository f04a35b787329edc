"""One run of a stand-in command."""

import os
import socket
from dataclasses import dataclass


class CommandError(Exception):
    """Its text goes to the command's stderr."""

    def __init__(self, text: str, status: int = 255) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class Call:
    connection: socket.socket  # becomes readable when the command is killed
    pid: int
    uid: int
    folder: str
    stdin: int
    stdout: int
    stderr: int

    def print(self, text: str) -> None:
        _write_line(self.stdout, text)

    def complain(self, text: str) -> None:
        _write_line(self.stderr, text)


def _write_line(fd: int, text: str) -> None:
    data = memoryview(os.fsencode(text + "\n"))
    while data:
        data = data[os.write(fd, data) :]
