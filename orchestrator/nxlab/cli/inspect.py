"""inspect."""

import contextlib
import sys
import threading
import time
import webbrowser
from pathlib import Path

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option
from nxlab.client import Client
from nxlab.errors import Fault, LabError

_KEEP_ALIVE_S = 15
_PATIENCE_S = 120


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
    from nxlab.cli.inspect_server import listen, serving  # uvicorn is slow to import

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
