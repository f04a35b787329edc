"""`nxlab inspect` serves the lab's Model Explorer on this machine's loopback.

Other users of the machine, and web pages, can reach that too. So a request needs a cookie that only the printed
address sets.
"""

import contextlib
import secrets
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option
from nxlab.client import Client
from nxlab.documents.lab import Inspection
from nxlab.errors import Fault, InputError, LabError
from nxlab.limits import MAX_JSON_BYTES

_KEEP_ALIVE_S = 15
_PATIENCE_S = 120


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error


@contextlib.contextmanager
def serving(listener: socket.socket, client: Client, inspection: Inspection) -> Iterator[str]:
    """Relays requests to the lab in the background. Yields the address to open."""
    # These are slow to import, and shell completion imports every command's file.
    import uvicorn
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse, RedirectResponse, Response
    from starlette.routing import Route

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


@click.command()
@click.argument("subjects", metavar="JOB|FILE...", nargs=-1, required=True)
@click.option("--device", metavar="ID", help="Whose cycles colour a job's graph.  [default: the first run's]")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="On loopback.  [default: any free one]"
)
@click.option("--browser/--no-browser", default=None, help="Open a browser.  [default: from a terminal]")
@json_option
def inspect(
    subjects: tuple[str, ...], device: str | None, port: int, browser: bool | None, as_json: bool
) -> None:
    """Open Model Explorer on a job, coloured by cycles, or on .vgf, .tosa, .pte, .etrecord and .etdp files.

    It stays open until Ctrl-C.
    """

    is_job = len(subjects) == 1 and subjects[0].isalnum() and not Path(subjects[0]).is_file()
    with listen(port) as listener:
        client = connect()
        inspection = client.inspect(
            job=subjects[0] if is_job else None, device=device, files=() if is_job else subjects
        )
        try:
            with serving(listener, client, inspection) as url:
                for note in inspection["notes"]:
                    output.note(f"note: {note}")
                output.note("Model Explorer is open at this address until you press Ctrl-C.")
                output.report({**inspection, "url": url}, as_json, lambda _: click.echo(url))
                if sys.stdout.isatty() and not as_json if browser is None else browser:
                    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
                _keep_alive(client, inspection["id"])
        except KeyboardInterrupt:
            with contextlib.suppress(LabError):
                client.close_inspection(inspection["id"])


def _keep_alive(client: Client, inspection: str) -> None:
    answered_at = time.monotonic()
    while True:
        time.sleep(_KEEP_ALIVE_S)
        try:
            client.ask_inspection(inspection, "GET", "/check_health")
            answered_at = time.monotonic()
        except LabError as error:
            if error.code != "unreachable" or time.monotonic() - answered_at > _PATIENCE_S:
                raise LabError(Fault.LAB, error.code, error.message) from error
