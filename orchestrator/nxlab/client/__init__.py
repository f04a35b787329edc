"""The Python API: a typed client of a lab's HTTP API.

from nxlab.client import Client

with Client() as lab:
    job = lab.wait(lab.submit("model.py", virtual=1)["id"])
"""

from nxlab.client.client import Client
from nxlab.errors import Fault, LabError

__all__ = ["Client", "Fault", "LabError"]
