import socket

from support import needs


def free_port():
    needs.server()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
