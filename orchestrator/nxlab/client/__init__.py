"""This is the Python API, a typed client of a lab's HTTP API.

from nxlab.client import Client

with Client() as lab:
    job = lab.wait(lab.submit("model.py", virtual=1)["id"])
"""

from nxlab.client.admin import AdminCalls
from nxlab.client.bisect import BisectCalls
from nxlab.client.nightly import NightlyCalls
from nxlab.client.results import ResultCalls
from nxlab.client.tools import ToolCalls
from nxlab.errors import Fault, LabError

__all__ = ["Client", "Fault", "LabError"]


class Client(ResultCalls, BisectCalls, NightlyCalls, ToolCalls, AdminCalls):
    """Every call returns the API's JSON document, typed in `nxlab.documents`, or raises LabError."""
