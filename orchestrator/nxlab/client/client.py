"""The client, made of one group of calls per file."""

from nxlab.client.admin import AdminCalls, FleetCalls
from nxlab.client.bisect import BisectCalls
from nxlab.client.jobs import SweepCalls
from nxlab.client.nightly import NightlyCalls
from nxlab.client.results import ResultCalls
from nxlab.client.tools import BuildCalls, InspectionCalls, ToolCalls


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
