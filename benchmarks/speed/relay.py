"""Stands between adb's clients and its server, on loopback: it delays what passes, and counts it."""

import queue
import socket
import threading
import time
from contextlib import suppress
from typing import Self

_CHUNK_BYTES = 256 * 1024
_TO_A_DEVICE = (b"host:transport", b"host:tport")


class Relay:
    """A new connection costs one round trip, as TCP's handshake or the opening of an SSH channel does."""

    def __init__(self, server_port: int, round_trip_s: float = 0) -> None:
        self._server_port = server_port
        self._round_trip_s = round_trip_s
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._counting = threading.Lock()
        self.port: int = self._listener.getsockname()[1]
        self.device_calls = 0
        self.bytes_sent = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        time.sleep(self._round_trip_s)
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._carry, args=(server, client, False), daemon=True)
            answers.start()
            self._carry(client, server, True)
            answers.join()

    def _carry(self, source: socket.socket, sink: socket.socket, counted: bool) -> None:
        on_the_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        delivery = threading.Thread(target=_deliver, args=(on_the_way, sink), daemon=True)
        delivery.start()
        head = b""
        with suppress(OSError):
            while data := source.recv(_CHUNK_BYTES):
                on_the_way.put((time.monotonic() + self._round_trip_s / 2, data))
                if counted:
                    known, head = head[4:].startswith(_TO_A_DEVICE), (head + data[:32])[:32]
                    with self._counting:
                        self.device_calls += not known and head[4:].startswith(_TO_A_DEVICE)
                        self.bytes_sent += len(data)
        on_the_way.put((time.monotonic() + self._round_trip_s / 2, b""))
        delivery.join()


def _deliver(on_the_way: queue.SimpleQueue[tuple[float, bytes]], sink: socket.socket) -> None:
    with suppress(OSError):
        while True:
            due, data = on_the_way.get()
            time.sleep(max(due - time.monotonic(), 0))
            if not data:
                break
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
