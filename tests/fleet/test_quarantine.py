"""Field case 5. No virtual device can be unauthorised, so a relay adds such a phone to a real adb server's list."""

import contextlib
import socket
import socketserver
import threading

import pytest

from support.lab import LabFolder
from support.scripted import SHARPEN
from support.virtual import Phone, Script, virtual_pool, wait_until

pytestmark = pytest.mark.docker
UNAUTHORISED = b"R5CT0000 unauthorized usb:1-1 transport_id:99\n"


def read_message(connection):
    size = connection.recv(4, socket.MSG_WAITALL)
    return connection.recv(int(size, 16), socket.MSG_WAITALL) if size not in (b"", b"0000") else b""


def framed(message):
    return b"%04x" % len(message) + message


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def relay(adb_port):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", adb_port)) as adb:
                request = read_message(self.request)
                adb.sendall(framed(request))
                if request.startswith(b"host:devices"):
                    status = adb.recv(4, socket.MSG_WAITALL)
                    self.request.sendall(status + framed(read_message(adb) + UNAUTHORISED))
                else:
                    threading.Thread(target=pump, args=(self.request, adb), daemon=True).start()
                    pump(adb, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_twenty_jobs_pass_beside_an_unauthorised_and_a_broken_phone(tmp_path):
    with virtual_pool(tmp_path / "pool", 2, script=Script()) as pool, relay(pool.adb_port()) as port:
        good, broken = pool.list()
        Phone(pool, broken).fault("push-fails")
        settings = f"[local]\nadb_port = {port}\nstart_server = false\n[health]\nquarantine_s = 15\n"
        with LabFolder(tmp_path / "lab", settings) as lab:
            listed = {device["serial"]: device for device in lab.json("devices")["devices"]}
            assert listed["R5CT0000"]["state"] == "needs-attention"
            assert "USB debugging" in listed["R5CT0000"]["reason"]

            quick = {"device": "kind=virtual", "launches": 1, "repeat": 1, "capture": False}
            jobs = [lab.client.submit(SHARPEN, **quick)["id"] for _ in range(20)]
            wait_until(lambda: "is quarantined" in lab.log())
            runs = [lab.client.wait(job)["runs"][0] for job in jobs]
            assert {(run["state"], run["device"]["id"]) for run in runs} == {("passed", good.hardware_id)}
            assert 3 <= sum(len(run["attempts"]) - 1 for run in runs) < 10

            Phone(pool, broken).fault("clear")
            wait_until(lambda: lab.device(broken.hardware_id)["state"] == "idle", 900)
            assert lab.finish(SHARPEN, **{**quick, "device": f"id={broken.hardware_id}"})["state"] == "passed"
