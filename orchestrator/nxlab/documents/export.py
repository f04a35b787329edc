"""These types describe export.json, which says what an export made."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from nxlab.documents.results import Advice

# `nx` is a VGF under Scenario Runner. The rest are a .pte under ExecuTorch's runtime.
Backend = Literal["nx", "cpu", "gpu", "nx+cpu", "portable"]
NX_BACKENDS: tuple[Backend, ...] = ("nx", "nx+cpu")
CPU_BACKENDS: tuple[Backend, ...] = ("cpu", "portable")  # which leave the GPU idle
Precision = Literal["fp32", "int8", "int16", "mixed"]
# The precision to ask for, to match an export that reports each of these.
ASKED_AS: dict[str, Precision] = {
    "fp32": "fp32",
    "fp16": "fp32",
    "int8": "int8",
    "uint8": "int8",
    "int16": "int16",
}


class ExportedTensor(TypedDict):
    """This is a tensor as the VGF takes or gives it. Its real value is (stored value − zero_point) × scale."""

    position: int  # among the model's flattened inputs or outputs
    name: str  # the model's own
    vgf_position: int
    uid: str  # in scenario.json
    file: str  # an output's expected value is expected/<file>
    shape: list[int]
    dtype: str
    layout: str | None  # NCHW or NHWC; null where the rank is not 4 or the source does not say
    scale: float | None
    zero_point: int | None
    made_by: NotRequired[str]  # of an output: its operator, with the module and line
    graph: NotRequired[str]  # in a scenario with models: the uid of the model whose tensor it is
    joined_at: NotRequired[str]  # of an output: the place of the concatenation that gives it one scale


class OutputDifference(TypedDict):
    uid: str
    cosine: float | None  # null where either side is all zeros
    max_error: float | None  # null where it is not finite


class LayerLoss(TypedDict):
    """This says what quantising one layer alone does to the model's outputs."""

    layer: str  # its module and line
    share: float  # of the error of all layers, from 0 to 1
    sqnr_db: float | None  # of the layer's own output, or weights if they are worse
    clipped: float  # the share of its values outside its calibrated range
    widen: NotRequired[
        list[str]
    ]  # the layers that --layer-precision must widen for its values to keep 16 bits


class Widening(TypedDict):
    """This is one step of the search, on top of those before it. Only a long search widens several layers at once."""

    layers: list[str]
    gains: list[float]  # in each of the choice's scores
    multiplies: float  # the share of the model's multiplications that it makes 16-bit
    extra_bytes: int  # of values that are written, in one run


class ChoiceScore(TypedDict):
    name: str  # NAME:OUTPUT@AGAINST
    int8: float
    mixed: float


class MixedChoice(TypedDict):
    """This is what --precision mixed chose. Its scores are PyTorch's, on samples that then judge nothing."""

    samples: int
    of_layers: int  # how many the model has
    scores: list[ChoiceScore]
    steps: list[Widening]
    pin: list[str]  # the options that give the same model with no search


class Validation(TypedDict):
    """The .pte runs on ExecuTorch's VGF runtime and lavapipe, against PyTorch, in each output's own units."""

    passed: bool
    outputs: list[OutputDifference]
    etdump: str


class LeftOut(TypedDict):
    """The VGF backend does not take this operator, so `nx` neither runs nor times it."""

    name: str
    location: str | None  # its module and line


class ExportWarning(TypedDict):
    code: str
    message: str


class ExportToolchain(TypedDict):
    name: str
    tag: str
    packages: list[str]
    added: NotRequired[list[str]]  # the lock of `packages` and --requirements, as pip reads it


class StoredTensor(TypedDict):
    layout: str | None
    scale: float | None
    zero_point: int


class ScenarioGraph(TypedDict):
    """This is one of a scenario's models."""

    uid: str
    include: str  # the name of its GLSL include
    slots: dict[str, str]  # for INPUT_0, OUTPUT_0 and so on, the uid of the tensor that its macros describe
    report: "ExportReport"


class ExportReport(TypedDict):
    schema_version: int
    model: str
    toolchain: ExportToolchain
    precision: str  # fp32 or int8; a model that came quantised or halved may also be int16, uint8 or fp16
    backend: NotRequired[Backend]  # nx, where it is absent
    vgf_sha256: str  # on another backend than nx, of the .pte
    inputs: list[ExportedTensor]  # in the model's order
    outputs: list[ExportedTensor]
    unused_inputs: NotRequired[list[int]]  # positions in the model that the VGF does not have
    # Of a partly delegated model on nx. `inputs` and `outputs` are then its partitions', and the hash the first's.
    left_out: NotRequired[list[LeftOut]]
    expected_by: str | None  # what computed expected/; null where nothing could
    calibration_samples: int | None  # null where this export did not quantise
    calibrated_on: str | None
    calibrated_by: Literal["calibration", "dataset", "example"] | None  # null too where it was not recorded
    held_out_samples: int  # of the calibration, kept in samples/ to judge by
    example_judges: bool  # false where the example calibrated it, or is noise that nxlab made
    has_dataset: bool | None  # the model's file has a dataset(); null where that was not recorded
    precision_stated: bool  # by an option, the file or its own types, and not by default
    layer_precision: NotRequired[dict[str, str]]  # of the layers that differ from `precision`
    mixed: NotRequired[MixedChoice]  # in a job, and not in export.json
    lost_in: list[LayerLoss] | None  # the worst first
    against_float: list[OutputDifference] | None  # the int8 model against the float one, in real units
    against_tosa: list[OutputDifference] | None  # the TOSA reference model against expected/, in its units
    validation: Validation | None
    warnings: list[ExportWarning]
    # A scenario with models has these two. Its `inputs` and `outputs` are the scenario's own.
    graphs: NotRequired[list[ScenarioGraph]]
    tensors: NotRequired[dict[str, StoredTensor]]  # each that a model reads or writes, by uid
    advice: NotRequired[list[Advice]]  # in an export job's result, and not in export.json


def has_real_times(device_kind: str, backend: str) -> bool:
    """The host device emulates NX, but its CPU is real."""
    return device_kind == "android" or (device_kind == "host" and backend in CPU_BACKENDS)
