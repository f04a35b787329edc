"""A webhook's far end, on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    """`bodies` are the notices that it took. It first refuses `refusals` of them."""

    def __init__(self, refusals=0):
        self.bodies, self.times, self.refusals = [], [], refusals
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if refused := receiver.refusals > 0:
                    receiver.refusals -= 1
                else:
                    receiver.times.append(time.monotonic())
                    receiver.bodies.append(body)
                self.send_response(503 if refused else 200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def section(self, form="json"):
        """Its part of lab.toml."""
        return (
            f'[webhook]\nurl = "http://127.0.0.1:{self._server.server_port}/secret-path"\nformat = "{form}"\n'
        )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
