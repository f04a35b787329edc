"""The client, made of one group of calls per file."""

from nxlab.client.admin import AdminCalls
from nxlab.client.bisect import BisectCalls
from nxlab.client.builds import BuildCalls
from nxlab.client.fleet import FleetCalls
from nxlab.client.inspections import InspectionCalls
from nxlab.client.nightly import NightlyCalls
from nxlab.client.results import ResultCalls
from nxlab.client.sweeps import SweepCalls
from nxlab.client.tools import ToolCalls


class Client(
    SweepCalls,
    ResultCalls,
    BisectCalls,
    NightlyCalls,
    FleetCalls,
    ToolCalls,
    BuildCalls,
    InspectionCalls,
    AdminCalls,
):
    """Every call returns the API's JSON document, typed in `nxlab.documents`, or raises LabError."""
