"""What a run measured."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class DispatchTime(TypedDict):
    position: int
    name: str
    type: str
    median_ms: float


class Latency(TypedDict):
    median: float  # of the samples
    p95: float  # of all timed iterations
    min: float  # of the samples
    max: float
    spread_percent: float | None  # standard deviation of the samples over their median; null for one launch
    # Within a launch, its last third over its first; the median of the launches. Null under 9 iterations.
    drift_percent: float | None
    samples: list[float]  # one per launch; with --sustain, each sustained run's worst window
    source: Literal["measured", "emulated"]


class Timing(TypedDict):
    latency_ms: Latency
    dispatches: list[DispatchTime]
    compile_ms: float | None
    session_memory_bytes: int | None


class Operator(TypedDict):
    type: str
    spirv_id: int | None
    location: str | None  # module name or source line, where the VGF has debug information


class Layer(TypedDict):
    """A chain of fused operators: the smallest thing that the hardware counts cycles for."""

    id: str  # MLIA's entity id; compiler-assigned
    key: str  # from source location or structure; stable across compilations and unique in a run
    name: str  # unique in a run: namesakes are numbered in the model's order, as in `Conv2D #2`
    segment: int
    operators: list[Operator]
    cycles: float
    counters: dict[str, float]
    # From the graph, in its layout. Absent where the layer cannot be found there; null where dynamic or unused.
    input_shape: NotRequired[list[int] | None]
    output_shape: NotRequired[list[int] | None]
    dtype: NotRequired[str | None]  # the output's
    kernel: NotRequired[list[int] | None]
    macs: NotRequired[int | None]  # multiply-accumulates


class DispatchCycles(TypedDict):
    index: int
    total_cycles: int


class Cycles(TypedDict):
    total: float  # the median dispatch's; `layers` and `counters` are of that dispatch too
    index: int  # that dispatch's executed index
    mode: int
    source: Literal["measured", "synthetic"]
    gpu: str
    dispatches: list[DispatchCycles]
    layers: list[Layer]  # costliest first
    counters: dict[str, float]
    mlia_total: float | None
    confirmation: Literal["confirmed", "confirmed-earlier", "disagreed", "unconfirmed"]
    notes: list[str]


class WorstElement(TypedDict):
    index: list[int]
    actual: float | None  # null where not finite
    expected: float | None


class OutputCheck(TypedDict):
    name: str
    passed: bool | None  # null: there is no expected value
    message: str
    max_error: float | None
    cosine: float | None
    psnr_db: float | None  # null too when the two are identical
    worst: WorstElement | None


class Outputs(TypedDict):
    passed: bool | None  # false if any failed; true only if every output was checked and passed
    checks: list[OutputCheck]
    against: NotRequired[str]  # what gave the expected values, where an export did
