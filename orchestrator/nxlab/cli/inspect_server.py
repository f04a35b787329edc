"""Serves the lab's Model Explorer on this machine's loopback.

Other users of the machine, and web pages, can reach that too. So a request needs a cookie that only the printed
address sets.
"""

import secrets
import socketserver
import sys
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from nxlab.client import Client
from nxlab.documents.lab import Inspection
from nxlab.errors import InputError, LabError
from nxlab.limits import MAX_JSON_BYTES


class LoopbackServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port
    daemon_threads = True
    request_queue_size = 64
    client: Client
    inspection: Inspection

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
            ) from error
        port, secret = self.server_address[1], secrets.token_urlsafe(18)
        self.entrance = f"/open/{secret}"
        self.cookie = f"nxlab-{port}={secret}"  # browsers share cookies between ports
        self.url = f"http://127.0.0.1:{port}{self.entrance}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # the browser went away
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer
    timeout = 60

    def do_GET(self) -> None:
        server, length = self.server, self.headers.get("Content-Length", "0")
        if _same(self.path, server.entrance):
            cookie = f"{server.cookie}; Path=/; HttpOnly; SameSite=Lax"
            self._reply(302, {"Location": server.inspection["path"], "Set-Cookie": cookie}, b"")
        elif not any(_same(one.strip(), server.cookie) for one in self.headers.get("Cookie", "").split(";")):
            self._refuse(403, "Open the address that `nxlab inspect` printed.")
        elif not length.isdecimal() or int(length) > MAX_JSON_BYTES:
            self._refuse(413, "That is too large to send from the page. Give the file to `nxlab inspect`.")
        else:
            kind, body = self.headers.get("Content-Type", ""), self.rfile.read(int(length))
            try:
                reply = server.client.ask_inspection(
                    server.inspection["id"], self.command, self.path, kind, body
                )
            except LabError as error:
                self._refuse(502, error.message)
            else:
                self._reply(*reply)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: the entrance's address is a secret."""

    def _refuse(self, status: int, message: str) -> None:
        self._reply(status, {"Content-Type": "text/plain; charset=utf-8"}, message.encode())

    def _reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
