"""Starts a coordinator: `python -m nxlab.server.api [HOST PORT [--plain-http]]`.

Users go through `nxlab serve` or the client. A private one reports a failed start as JSON on its standard
output, for the client that started it.
"""

import json
import logging
import os
import resource
import sys

from nxlab.documents.convert import error_document
from nxlab.errors import Fault
from nxlab.home import Home
from nxlab.jobs.faults import as_lab_error
from nxlab.server.api.server import PlainFormatter, serve


def main(arguments: list[str]) -> int:
    os.umask(0o077)  # whatever the lab writes is for its own account alone
    handler = logging.StreamHandler()
    handler.setFormatter(PlainFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("nxlab").setLevel(logging.INFO)
    # It logs tracebacks for what we report ourselves.
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_000 if hard < 0 else min(hard, 10_000)), hard))
    with os.fdopen(os.dup(1), "w") as starter:
        os.dup2(2, 1)
        try:
            address = (arguments[0], int(arguments[1])) if arguments else None
            serve(Home.from_environment(), address, plain_http="--plain-http" in arguments[2:])
        except KeyboardInterrupt:  # before the server took over the signals
            return 130
        except Exception as raised:
            error = as_lab_error(raised)
            print(f"error: {error.message}", file=sys.stderr)
            if not arguments:
                json.dump(error_document(error), starter)
            return 2 if error.kind == Fault.INPUT else 3
    return 0


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))  # DBOS's threads may have started
