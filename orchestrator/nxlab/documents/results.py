"""These types hold what a run measured: times, cycles, outputs, scores, and the advice that follows from them."""

from collections.abc import Sequence
from typing import Literal, NotRequired

from typing_extensions import TypedDict

AdviceRule = Literal[
    "layout-transpose", "channel-count", "narrow-depthwise", "large-skip", "float-operator", "off-nx"
]
ScoreName = Literal["top1", "top5", "cosine", "psnr", "ssim", "flip", "tpsnr"]
Against = Literal["target", "float"]
SCORE_NAMES: tuple[ScoreName, ...] = ("top1", "top5", "cosine", "psnr", "ssim", "flip", "tpsnr")
LOWER_IS_BETTER: tuple[ScoreName, ...] = ("flip",)
IN_DECIBELS: tuple[ScoreName, ...] = ("psnr", "tpsnr")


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


class Operator(TypedDict):
    type: str
    spirv_id: int | None
    location: str | None  # module name or source line, where the VGF has debug information


class StepTime(TypedDict):
    name: str  # the delegate's own
    median_ms: float


class InstructionTime(TypedDict):
    """An instruction of a .pte calls a delegate for one partition, or a CPU kernel for one operator."""

    id: int
    kind: Literal["partition", "operator"]
    name: str
    delegate: str | None
    median_ms: float
    operators: list[Operator]  # those of the model that it stands for
    steps: list[
        StepTime
    ]  # inside a partition: XNNPACK's kernels, Vulkan's shaders, or a VGF's copies and dispatch


class TimeSplit(TypedDict):
    """Each is the median, in milliseconds, of the iterations that were traced."""

    total: float
    partitions: float  # without their copies
    copies: float
    operators: float  # on the CPU, outside any partition


class Timing(TypedDict):
    latency_ms: Latency
    dispatches: list[DispatchTime]
    compile_ms: float | None
    session_memory_bytes: int | None
    load_ms: NotRequired[float]  # the fastest launch's
    peak_memory_bytes: NotRequired[int]  # of the runner's process; the median launch's
    instructions: NotRequired[list[InstructionTime]]
    split_ms: NotRequired[TimeSplit]


class Layer(TypedDict):
    """A layer is a chain of fused operators, the smallest thing that the hardware counts cycles for."""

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
    serves: NotRequired[str]  # where none of its operators has a location: that of the nearest one that has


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


class Advice(TypedDict):
    rule: AdviceRule
    layer: str  # a layer's name; of several that are concerned, the costliest
    source: str | None  # FILE:LINE, where the VGF has debug information
    cycles: float | None  # what the layers concerned cost now, not a saving; null where not measured
    message: str


class Warmup(TypedDict):
    iterations: int  # untimed, at the start of each launch
    settled: bool | None  # whether trial launches showed times to settle within them; null if it was given


class Window(TypedDict):
    """A window is one launch of a sustained run."""

    at_s: float  # when it ended
    latency_ms: float  # the median of its timed iterations
    temperature_c: float | None  # as it ended


class Sustained(TypedDict):
    series: list[Window]
    stability: float  # the best window's latency over the worst's
    slowed_after_s: float | None  # from when windows stayed 10 % slower than the first ones
    sensor: str | None  # the series' temperatures are of the `gpu`, `npu`, `cpu`, `skin` or `battery`
    busy: float  # the share of the time spent in dispatches; the rest went on starting and submitting them
    ended: Literal["time", "unsafe"]


class OffNx(Operator):
    """The capture holds no NX work for this operator of the graph. Its time is in the latency alone."""

    segment: int
    float: bool  # NX runs integer operators only


def signature(operators: Sequence[OffNx] | None) -> list[str]:
    """Two cycle counts can be compared only if this is equal. Ids and lines move between exports; types do not."""
    return sorted(operator["type"] for operator in operators or ())


# Declared by call, since one key is `float`.
Score = TypedDict(  # noqa: UP013
    "Score",
    {
        "output": int,  # its position in the model
        "name": ScoreName,
        "against": Against,
        "value": float,  # the device's: the mean over the samples
        "float": float | None,  # the float model's own score against the target
        "worst_sample": int,  # counted from 0
    },
)


class Quality(TypedDict):
    samples: int
    scores: list[Score]  # for each output, those against the target come first


class FrameScores(TypedDict):
    """Each value of a score along a sequence is the mean of `step` frames, which is 1 unless there are hundreds."""

    output: int
    name: ScoreName
    against: Against
    first: int  # the frame of the first value
    step: int
    values: list[float | None]  # A temporal score has none at the first frame of a clip.


class Picture(TypedDict):
    title: str
    png: str  # base64


class WorstSample(TypedDict):
    output: int
    name: str
    caption: str
    pictures: list[Picture]


class Confusion(TypedDict):
    output: int
    target: str
    device: str
    count: int


class Reel(TypedDict):
    """A page's player is told this of one output of a sequence."""

    output: int
    frames: int
    starts: list[int]  # of its clips
    tracks: dict[str, str]  # the titles of what can be shown, by key
    address: str | None  # KEY/FRAME.png is under it
    embedded: list[dict[str, str]]  # in a file, the first frames as PNGs in base64


class Looks(TypedDict):
    """The job's page shows these. They are kept with its files, being too large for its JSON."""

    worst: list[WorstSample]
    confusions: list[Confusion]
