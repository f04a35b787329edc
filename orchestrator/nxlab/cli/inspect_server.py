"""Serves the lab's Model Explorer on this machine's loopback.

Other users of the machine, and web pages, can reach that too. So a request needs a cookie that only the printed
address sets.
"""

import contextlib
import secrets
import socket
import threading
from collections.abc import Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from nxlab.client import Client
from nxlab.documents.lab import Inspection
from nxlab.errors import InputError, LabError
from nxlab.limits import MAX_JSON_BYTES


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error


@contextlib.contextmanager
def serving(listener: socket.socket, client: Client, inspection: Inspection) -> Iterator[str]:
    """Relays requests to the lab in the background. Yields the address to open."""
    port, secret = listener.getsockname()[1], secrets.token_urlsafe(18)
    entrance, cookie = f"/open/{secret}", f"nxlab-{port}"  # browsers share cookies between ports

    async def relay(request: Request) -> Response:
        path = request.scope["raw_path"].decode()
        if _same(path, entrance):
            redirect = RedirectResponse(inspection["path"], 302)
            redirect.set_cookie(cookie, secret, httponly=True)
            return redirect
        if not _same(request.cookies.get(cookie, ""), secret):
            return PlainTextResponse("Open the address that `nxlab inspect` printed.", 403)
        length = int(request.headers.get("Content-Length", 0))
        if length > MAX_JSON_BYTES:
            return PlainTextResponse(
                "That is too large to send from the page. Give the file to `nxlab inspect`.", 413
            )
        if query := request.scope["query_string"].decode():
            path += f"?{query}"
        kind, body = request.headers.get("Content-Type", ""), await request.body() if length else b""
        try:
            status, headers, content = await run_in_threadpool(
                client.ask_inspection, inspection["id"], request.method, path, kind, body
            )
        except LabError as error:
            return PlainTextResponse(error.message, 502)
        return Response(content, status, headers)

    app = Starlette(routes=[Route("/{path:path}", relay, methods=["GET", "POST"])])
    # No access log: the address holds the secret.
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", access_log=False, lifespan="off"))
    threading.Thread(target=server.run, args=[[listener.dup()]], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{port}{entrance}"
    finally:
        server.should_exit = True


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
