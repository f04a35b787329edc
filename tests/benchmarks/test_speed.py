"""The benchmarks still run, at toy size. Nothing here judges a time."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import needs

ROOT = Path(__file__).parents[2]
LONG, DOCKER = pytest.mark.long, pytest.mark.docker


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("thousand", "3 devices spend running"),
        pytest.param("growth", "A scheduling pass", marks=LONG),
        pytest.param("busy-simulated", "2 devices spend running", marks=LONG),
        pytest.param("start-up", "`nxlab status`", marks=LONG),
        pytest.param("idle", "an idle lab", marks=LONG),
        pytest.param("waiting", "3 clients waiting", marks=LONG),
        pytest.param("overhead", "against the by-hand script", marks=[LONG, DOCKER]),
        pytest.param("overhead-remote", "round trip", marks=[LONG, DOCKER]),
        pytest.param("traffic", "at most 4 | met", marks=[LONG, DOCKER]),
        pytest.param("busy-virtual", "2 devices spend running", marks=[LONG, DOCKER]),
        pytest.param("decoder", "against MLIA", marks=[LONG, DOCKER]),
        pytest.param("export", "against the first", marks=[LONG, DOCKER]),
        pytest.param("edit", "verdict, against 0.1.0", marks=[LONG, DOCKER]),
        pytest.param("lowering", "against plain ExecuTorch", marks=[LONG, DOCKER]),
        pytest.param("cpu-runner", "Python runtime", marks=[LONG, DOCKER]),
        pytest.param("cpu", "CPU for a run", marks=LONG),
        pytest.param("workers", "two PostgreSQL workers", marks=LONG),
        pytest.param("samples", "a launch for each", marks=[LONG, DOCKER]),
        pytest.param("samples-memory", "MB more", marks=[LONG, DOCKER]),
        pytest.param("scoring", "slowest API call", marks=[LONG, DOCKER]),
        pytest.param("upload", "20 small files", marks=LONG),
        pytest.param("history", "6 points", marks=LONG),
        pytest.param("sizes", "under 25 MB | met", marks=LONG),
        pytest.param("memory", "MB more", marks=[LONG, DOCKER]),
    ],
)
def test_a_row_gives_its_figures(row, says):
    needs.server()
    command = [sys.executable, "-m", "benchmarks.speed", "--toy", row]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert says in done.stdout


def test_the_relay_counts_calls_to_devices_and_every_byte(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.speed.relay import Relay

    requests = [
        [b"000chost:version"],
        [b"0010host:tr", b"ansport:A", bytes(3000)],
        [b"0013host:tport:serial:A"],
    ]
    with socket.create_server(("127.0.0.1", 0)) as server, Relay(server.getsockname()[1], 0.001) as relay:
        for pieces in requests:
            with (
                socket.create_connection(("127.0.0.1", relay.port), 60) as client,
                server.accept()[0] as served,
            ):
                with served.makefile("rb") as arrived:
                    for piece in pieces:
                        client.sendall(piece)
                        assert arrived.read(len(piece)) == piece
                    client.shutdown(socket.SHUT_WR)
                    assert arrived.read() == b""
                served.sendall(b"!")
                assert client.recv(1) == b"!"
    assert (relay.device_calls, relay.bytes_sent) == (2, sum(len(b"".join(pieces)) for pieces in requests))
