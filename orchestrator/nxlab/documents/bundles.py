"""These types describe a bundle's manifest.json."""

from typing_extensions import TypedDict

from nxlab.documents.checks import Check
from nxlab.documents.export import ExportToolchain, ExportWarning
from nxlab.documents.jobs import Provenance, RunDevice
from nxlab.documents.results import DispatchTime, Latency, Quality
from nxlab.readings import ListedReading

MANIFEST = "manifest.json"


class BundledGraph(TypedDict):
    """All but `uid` and `file` are null or empty for a VGF that the lab did not export."""

    uid: str
    file: str
    include: str | None
    model: str | None
    precision: str | None
    layer_precision: dict[str, str]  # the layers that have another
    toolchain: ExportToolchain | None
    calibrated_on: str | None
    warnings: list[ExportWarning]


class BundledResult(TypedDict):
    device: RunDevice
    readings: list[ListedReading]
    latency_ms: Latency | None  # its `source` says whether it is emulated
    dispatches: list[DispatchTime]
    quality: Quality | None
    checks: list[Check]
    provenance: Provenance


class Golden(TypedDict):
    scenario: str
    device: str  # that gave the outputs
    outputs: dict[str, str]  # the file of each `dst`


class BundleManifest(TypedDict):
    schema_version: int
    nxlab: str  # its version
    name: str
    job: str
    published: str | None
    finished_at: str | None
    commit: str | None
    dirty: bool | None  # an uploaded file differed from that commit
    workload: str
    toolchain: ExportToolchain | None  # of the first graph
    outcome: str  # in a sentence
    cautions: list[str]  # what the pass does not show
    graphs: list[BundledGraph]
    results: list[BundledResult]
    golden: Golden
    files: dict[str, str]  # the SHA-256 of every other file
