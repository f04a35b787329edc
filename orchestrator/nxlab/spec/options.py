"""Declares every option of a subject and of a job, one row each.

A row is a key, its type with its bounds, and an `Option`. Keep the order of the rows: stored series ids, cell keys
and workload hashes list options in it. A new row may go anywhere.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, NotRequired, cast, get_args

from annotated_types import Ge, Gt, Le, MaxLen, MinLen, Predicate
from typing_extensions import TypedDict

from nxlab.documents.export import Backend, Precision
from nxlab.documents.results import SCORE_NAMES
from nxlab.limits import MAX_FILES, MAX_ITERATIONS, MAX_LAUNCHES, MAX_SUSTAIN_S, MAX_THREADS, MAX_TIMEOUT_S
from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT
from nxlab.spec.rows import Option, Place

MAX_VIRTUAL_DEVICES = 64
YEAR_S = 366 * 86400

RUNS = Place.SUBMIT | Place.COMPARE | Place.SWEEP | Place.BISECT  # every command that uses devices
COMPARISONS = Place.COMPARE | Place.BISECT
MODELS = RUNS | Place.EXPORT


def has_no_nul(text: str) -> bool:
    """PostgreSQL cannot store a NUL."""
    return "\0" not in text


Text = Annotated[str, MinLen(1), MaxLen(1000), Predicate(has_no_nul)]
Seconds = Annotated[float, Gt(0), Le(YEAR_S)]
Milliseconds = Annotated[float, Gt(0), Le(1e12)]
Percent = Annotated[float, Gt(0), Le(50)]
Labels = dict[Text, Annotated[str, MaxLen(1000)]]
Manifest = Annotated[dict[Text, Text], MaxLen(MAX_FILES)]  # relative path -> SHA-256 of an uploaded file


class Request(TypedDict):
    """Unknown keys are refused in whatever derives from this."""


# Pydantic reads this through every subclass. It is set here so that clients need not import pydantic.
Request.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]


class Origin(Request):
    """This says where in a git repository an upload comes from."""

    commit: Text
    dirty: bool  # an uploaded file differs from that commit
    path: Text  # of the entry, from the repository's root


class Upload(Request):
    name: Text
    entry: Text  # of a data set: an .npz, a Python file with dataset(), or "." for a folder
    files: Manifest
    origin: NotRequired[Origin]


class UploadedFile(Request):
    name: Text
    sha256: Text
    # A model for --replace has these too, if it needs more files than its own.
    entry: NotRequired[Text]
    files: NotRequired[Manifest]


# fmt: off
class Variation(Request, total=False):
    """These options of a subject name no file, so the client passes them on as they are."""

    precision: Annotated[Precision, Option(
        "Workload", MODELS | Place.VARY | Place.SUITE,
        "Quantise to this, or keep it float. `mixed` finds the few int16 layers that meet --require-score.",
        changes="export", series=True, otherwise="int8", per_side=True)]
    backend: Annotated[Backend, Option(
        "Workload", MODELS | Place.VARY | Place.SUITE,
        "Run on nx, cpu (any phone), gpu, nx+cpu or portable (reference kernels).", "NAME",
        changes="export", series=True, default="nx", per_side=True)]
    layer_precision: Annotated[list[Text], MaxLen(1000), Option(
        "Workload", MODELS | Place.VARY | Place.SUITE,
        "Give this module, or those that a glob matches, this precision.",
        "MODULE=int8|int16", changes="export", series=True)]
    shapes: Annotated[list[Text], Option(
        "Workload", MODELS | Place.VARY, "Fix a dynamic input: 1,64,64,12.", "[INPUT=]DIMS",
        changes="workload", spelt="--shape")]
    toolchain: Annotated[Text, Option(
        "Workload", MODELS | Place.VARY, "Export with this image; see `nxlab images`.", "NAME",
        changes="export", per_side=True)]
    runner: Annotated[Text, Option(
        "Workload", RUNS | Place.VARY | Place.SUITE, "Use this runner, for this job only.", "NAME",
        changes="workload", per_side=True)]
    threads: Annotated[int, Ge(1), Le(MAX_THREADS), Option(
        "Workload", RUNS | Place.VARY | Place.SUITE, "Run a .pte on this many of the fastest CPU cores.", "N",
        changes="workload", series=True, otherwise="all but the little cores", per_side=True)]
    feed: Annotated[list[Text], MaxLen(64), Option(
        "Quality", MODELS | Place.SUITE_WORKLOAD, "Carry this output into the next sample's input.",
        "OUTPUT=INPUT", changes="scores")]


class Subject(Variation, total=False):
    """A subject is what a job runs. It has exactly one of `upload`, `published` and `job`."""

    upload: Upload
    published: Text  # NAME@TAG
    job: Text
    runner_of: Text  # a job, whose runner is used in place of `runner`, even if it has been removed
    default_precision: Precision  # in place of int8, where nothing states one
    function: Text  # of a Python model, in place of build()

    params: Annotated[dict[Text, Any], MaxLen(100), Option(
        "Workload", MODELS | Place.SUITE_WORKLOAD, "Pass this keyword to the model's build().", "NAME=VALUE",
        changes="export", spelt="--param")]
    requirements: Annotated[list[Text], MaxLen(500), Option(
        "Workload", MODELS | Place.SUITE_WORKLOAD, "Add these pip packages to the toolchain.", "FILE",
        changes="export", is_path=True)]
    calibration: Annotated[Upload, Option(
        "Workload", MODELS | Place.SUITE_WORKLOAD, "Quantise on these samples, laid out as a data set.", "PATH",
        changes="export", is_path=True)]
    inputs: Annotated[dict[str, UploadedFile], Option(
        "Workload", RUNS | Place.SUITE_WORKLOAD, "Use this .npy or image as an input.", "[INPUT=]FILE",
        changes="workload", spelt="--input")]
    replace: Annotated[dict[str, UploadedFile], Option(
        "Workload", RUNS | Place.SUITE_WORKLOAD, "Use this file for a resource of the scenario.", "UID=FILE",
        changes="workload")]
    dataset: Annotated[Upload, Option(
        "Quality", MODELS | Place.SUITE_WORKLOAD,
        "Score the outputs on an .npz, a folder of arrays or images, or a Python file's dataset().", "PATH",
        changes="scores", is_path=True,
        help_in={Place.EXPORT: "Calibrate on the part of this data set that `submit` would."})]


class Options(Request, total=False):
    """A job's options say where and how its subjects are run, and how they are judged."""

    device: Annotated[Text, Option(
        "Devices", RUNS, "Use any one device that matches, such as model=Pixel*,tag=rack1.", "SELECTOR")]
    each: Annotated[Literal["device", "model"], Option(
        "Devices", RUNS | Place.SUITE_TOP, "Run on every match, or on one of each model.")]
    virtual: Annotated[int, Ge(1), Le(MAX_VIRTUAL_DEVICES), Option(
        "Devices", RUNS, "Run on N virtual devices.", "N",
        help_in={Place.SUBMIT: "Run on N virtual devices, in two short launches unless --launches is given."})]
    priority: Annotated[int, Ge(-100), Le(100), Option(
        "Devices", RUNS | Place.SUITE_TOP, "Higher runs sooner.", "N", otherwise="0")]
    queue_timeout_s: Annotated[Seconds, Option(
        "Devices", RUNS | Place.SUITE_TOP, "Give up waiting for a device after this long.", "TIME")]

    launches: Annotated[int, Ge(1), Le(MAX_LAUNCHES), Option(
        "Timing", RUNS | Place.SUITE | Place.WORKLOAD_TOML, "Time this many launches.", "N", default=5,
        help_in={COMPARISONS: "Time at least this many launches of each side. More follow until it is decided."})]
    repeat: Annotated[int, Ge(1), Le(MAX_ITERATIONS), Option(
        "Timing", RUNS | Place.SUITE | Place.WORKLOAD_TOML, "Time this many iterations in each launch.", "N",
        changes="run", series=True, default=50)]
    warmup: Annotated[int, Ge(0), Le(MAX_ITERATIONS), Option(
        "Timing", RUNS | Place.SUITE | Place.WORKLOAD_TOML, "Run this many untimed iterations first.", "N",
        changes="run", series=True, default=10, otherwise="until times settle")]
    settle: Annotated[bool, Option(
        "Timing", RUNS | Place.SUITE, "Go on warming up until times settle.",
        changes="run", otherwise="unless warmup is given", api_only=True)]
    timeout_s: Annotated[float, Gt(0), Le(MAX_TIMEOUT_S), Option(
        "Timing", RUNS | Place.SUITE | Place.WORKLOAD_TOML, "Stop a launch after this long.", "TIME",
        changes="run", default=600.0)]
    capture: Annotated[bool, Option(
        "Timing", RUNS | Place.SUITE, "Capture NX cycles as well as timings.",
        changes="run", default=True, spelt="--no-capture", help_in={RUNS: "Take timings only."})]
    statistics_mode: Annotated[int, Ge(0), Le(1), Option(
        "Timing", RUNS | Place.SUITE | Place.WORKLOAD_TOML, "Capture this set of counters.", "0|1",
        changes="run", series=True, default=1)]
    sustain_s: Annotated[float, Ge(1), Le(MAX_SUSTAIN_S), Option(
        "Timing", RUNS | Place.SUITE,
        "Run this long with no cooling, such as 20m; latency is then the worst window's.", "TIME",
        changes="run", series=True)]
    mlia: Annotated[bool, Option(
        "Timing", RUNS | Place.SUITE, "Always, or never, confirm cycles with MLIA.",
        otherwise="once", spelt="--mlia/--no-mlia")]
    max_latency_ms: Annotated[Milliseconds, Option(
        "Timing", RUNS, "Fail above this median.", "MS")]

    require_check: Annotated[bool, Option(
        "Quality", RUNS | Place.SUITE, "Fail if an output has nothing to check it against.")]
    timing_only: Annotated[bool, Option(
        "Quality", RUNS | Place.SUITE,
        "Do not judge quality. The result, and any name that it is published under, say so.", changes="run")]
    scores: Annotated[list[Text], MaxLen(64), Option(
        "Quality", RUNS | Place.SUITE | Place.SUITE_WORKLOAD, f"Give this score: {', '.join(SCORE_NAMES)}.",
        "NAME[:OUTPUT]", changes="scores", otherwise="those that suit", spelt="--score")]
    require_scores: Annotated[list[Text], MaxLen(64), Option(
        "Quality", MODELS | Place.SUITE | Place.SUITE_WORKLOAD,
        "Fail unless a score reaches this, as in 'top1>=0.9' or 'flip<=0.1'.", "'NAME>=X'",
        spelt="--require-score", help_in={Place.EXPORT: "Have --precision mixed aim at this score."})]
    score_range: Annotated[Annotated[float, Gt(0), Le(1e12)] | Text, Option(
        "Quality", MODELS | Place.SUITE,
        "Take these real values for an image's black and white, as in -1:1. HIGH alone is 0:HIGH.", "LOW:HIGH",
        changes="scores", otherwise="0:1")]
    samples_per_launch: Annotated[int, Ge(1), Le(1000), Option(
        "Quality", RUNS | Place.SUITE, "Run at most this many samples in one launch.", "N",
        changes="scores", otherwise="what memory and time allow, up to 128")]
    validate: Annotated[bool, Option(
        "Quality", Place.EXPORT, "Run the .pte on ExecuTorch's runtime and check it against PyTorch.")]
    only_metrics: Annotated[list[Text], MinLen(1), MaxLen(16), Option(
        "Quality", RUNS,
        "Let only these metrics, or `outputs`, decide the outcome, as a step of a bisection does.", api_only=True)]

    min_effect_percent: Annotated[Percent, Option(
        "Comparison", COMPARISONS | Place.SUITE_TOP, "Take a smaller change for no change.", "PERCENT",
        default=DEFAULT_MIN_EFFECT_PERCENT)]
    max_launches: Annotated[int, Ge(1), Le(MAX_LAUNCHES), Option(
        "Comparison", COMPARISONS, "Time at most this many launches of each side.", "N",
        otherwise="as many as the noise needs")]
    max_time_s: Annotated[Seconds, Option(
        "Comparison", COMPARISONS, "Spend at most this long on each phone.", "TIME",
        otherwise="30m, or 1h while B seems to differ")]

    name: Annotated[Text, Option(
        "Records", RUNS, "Call the job this.", "NAME")]
    labels: Annotated[Labels, MaxLen(50), Option(
        "Records", RUNS | Place.SUITE_TOP, "Keep this with the job, such as commit=1a2b.", "KEY=VALUE",
        spelt="--label")]
    publish: Annotated[Text, Option(
        "Records", Place.SUBMIT, "If it passes, publish the workload as NAME@TAG and track its results.", "TAG")]
# fmt: on


def _rows(table: type) -> dict[str, Option]:
    return {
        key: replace(row, key=key, annotation=annotation)
        for key, annotation in table.__annotations__.items()
        for row in get_args(annotation)
        if isinstance(row, Option)
    }


OF_SUBJECTS, OF_JOBS = _rows(Subject), _rows(Options)
OPTIONS = OF_SUBJECTS | OF_JOBS


def allowed_in(place: Place) -> list[Option]:
    return [option for option in OPTIONS.values() if place in option.where]


def written_in(place: Place) -> list[Option]:
    """Returns the options that a person can write there, as a flag or as a key of a file."""
    return [option for option in allowed_in(place) if not option.api_only]


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], Options]:
    """Returns the subject's options among `given`, and the job's. What is None or no option is left out."""
    subject, job = (
        {key: given[key] for key in table if given.get(key) is not None} for table in (OF_SUBJECTS, OF_JOBS)
    )
    return subject, cast(Options, job)


def request_type(name: str, place: Place) -> Any:
    """Makes the API's type for a table of the options that are allowed in `place`."""
    made = cast(Any, TypedDict)(name, {one.key: one.annotation for one in allowed_in(place)}, total=False)
    made.__pydantic_config__ = {"extra": "forbid"}
    return made
