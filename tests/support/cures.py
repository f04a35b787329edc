"""For each cure that an export gives, a request that is told it, and the requests that follow it.

tests/export/test_cures.py fails until a new cure has a row here.
"""

from dataclasses import dataclass, field

import numpy as np

from support.export_batch import CASES

_MODEL = """
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 1)
        self.register_buffer("total", torch.zeros(1))

    def forward(self, {takes}):
        return {gives}

def build({params}):
    return {net}, {example}
{more}
"""
X = "torch.rand(1, 2, 4, 4)"


@dataclass
class Try:
    """`files` are texts, arrays by name for an .npz, paths, or None for what a script of tests/export/models made."""

    entry: str
    files: dict
    options: dict = field(default_factory=dict)


@dataclass
class Cure:
    says: str  # with {} for what varies
    broken: Try
    cured: list[Try]


def py(gives="x * 2", takes="x", params="", net="Net()", example=f"({X},)", more="", files=None, **options):
    text = _MODEL.format(takes=takes, gives=gives, params=params, net=net, example=example, more=more)
    return Try("model.py", {"model.py": text, **(files or {})}, {"precision": "fp32"} | options)


def int8(more="", **rest):
    return py(more=more, precision="int8", **rest)


def yielding(function, *samples):
    return f"def {function}():\n    yield from [{', '.join(samples)}]"


def arrays(role, *columns, model=int8, **options):
    held = {f"input_{at}": np.asarray(column) for at, column in enumerate(columns)}
    return model(files={"set.npz": held}, **{role: "set.npz"}, **options)


def made(entry, *beside, **options):
    usual = {} if entry.endswith((".pte", ".tosa")) else {"precision": "fp32"}
    return Try(entry, dict.fromkeys((entry, *beside)), usual | options)


def cure(says, broken, *cured):
    return Cure(says, broken, list(cured))


PLAIN, CALIBRATED = py(), int8(yielding("calibration", X, X))
SAMPLES = np.random.default_rng(0).uniform(0, 1, (4, 1, 2, 4, 4))
WITH_SET, WITH_DATASET = arrays("calibration", SAMPLES), int8(yielding("dataset", *[f"({X}, {X})"] * 2))
STATE = {"takes": "x, state", "gives": "x + state * 0.5", "example": f"({X}, {X})"}
SCRIPT = "import sys\nsys.exit(2)"
GUARDED = 'if __name__ == "__main__":\n    import sys\n    sys.exit(2)'
LOADING = "def gain():\n    return float(open({}).read())"
READING = {"gives": "x * GAIN", "files": {"gain.txt": "2"}}
SWITCH = {"params": "wide=True"}
SORTED = "x.sort().values * 2"

QUICK = [
    cure(
        "Add one that returns (module, example_inputs){}",
        Try("model.py", {"model.py": "import torch"}),
        PLAIN,
    ),
    cure("Write --param {}=false", py(**SWITCH, given={"wide": "no"}), py(**SWITCH, given={"wide": False})),
    cure(
        "Give each keyword that it needs with --param NAME=VALUE",
        py(params="wide"),
        py(params="wide", given={"wide": 1}),
    ),
    cure(
        'Put what the file does as a script under `if __name__ == "__main__":`',
        py(more=SCRIPT),
        py(more=GUARDED),
    ),
    cure("Check its weights, and that the input is one that it can take", py("(-x).sqrt()"), PLAIN),
    cure(
        "Use inplace=False or the operator without an underscore, or work on a clone()",
        py("x.mul_(2)"),
        PLAIN,
        py("x.clone().mul_(2)"),
    ),
    cure("Pass state in and return it instead", py("x + self.total.add_(1)"), py(**STATE)),
    cure("Use a smaller input", py(example="(torch.from_numpy(__import__('numpy').ones(2**50)),)"), PLAIN),
    cure(
        "Yield inputs like the example, with no labels",
        int8(yielding("calibration", f"({X}, 1)")),
        CALIBRATED,
    ),
    cure("Yield input tuples, or remove it", int8(yielding("calibration")), CALIBRATED),
    cure("Correct or remove it", int8(yielding("calibration", X, f"{X} / 0")), CALIBRATED),
    cure("Give it the model's shape", arrays("calibration", SAMPLES[..., :3]), WITH_SET),
    cure(
        "Its axes are in another order: transpose it", arrays("calibration", SAMPLES.swapaxes(2, 4)), WITH_SET
    ),
]

_EAGER = """
from torch.ao import quantization as q

def prepared(is_trained=True):
    net = nn.Sequential(q.QuantStub(), nn.Conv2d(2, 2, 1), q.DeQuantStub())
    net.qconfig = q.get_default_qat_qconfig("qnnpack")
    q.prepare_qat(net, inplace=True)
    for _ in range(is_trained):
        net(torch.rand(8, 2, 4, 4))
    return net
"""
TRAINED = py(net="prepared()", more=_EAGER, precision=None)
_WIDE = {
    "example": f"(({X} * 99).short(),)",
    "more": "import torch.ao.quantization.fx._decomposed\nSCALING = 0.1, 0, -32768, 32767, torch.int16",
    "precision": None,
}
_WARP = "F.grid_sample(x, (x - 0.5).permute(0, 2, 3, 1) * {}, padding_mode='reflection', align_corners=False)"
_DIFFERENCE = "x[:, :1] - x[:, 1:]"
_UNMENDED = "import nxlab_export.backend_fixes as fixes\nfixes.install = lambda: None"
_FETCHING = "import socket\n\ndef gain():\n    raise ConnectionError('no route')"
LOADED = py(more=LOADING.format("'gain.txt'") + "\nGAIN = gain()", **READING)
PTE, ONNX, TFLITE = made("plain.pte", backend="portable"), made("plain.onnx"), made("plain.tflite")


def _logarithm(*samples):
    return int8(yielding("calibration", *samples), gives="x.log()", example=f"({X} + 1,)")


def _bytes(samples):
    return Try(
        "bytes.onnx", {"bytes.onnx": None, "set.npz": {"input_0": samples}}, {"calibration": "set.npz"}
    )


SLOW = [
    cure(
        "Write the file's path in the project as a string",
        py(more=LOADING.format("'ga' + 'in'") + "\ngain()"),
        LOADED,
    ),
    cure(
        "Download the weights, and load them from beside the model", py(more=f"{_FETCHING}\ngain()"), LOADED
    ),
    cure("Remove it from the result", py("x * 2, x"), PLAIN),
    cure(
        "Work on a clone(), and pass state in and out",
        py("x.flatten().mul_(2) + 1"),
        py("x.clone().mul_(2)"),
    ),
    cure(
        "Use float32 or float16", py(example=f"({X}.bfloat16(),)", backend="portable"), py(backend="portable")
    ),
    cure(
        "Replace them, or move them out of the model", py(SORTED, backend="portable"), py(backend="portable")
    ),
    cure("TOSA has no int64, so use int32", py("x.argmax(1)"), py("x.argmax(1).to(torch.int32)")),
    cure("TOSA has no 64-bit numbers: use float32 for float64", py(example=f"({X}.double(),)"), PLAIN),
    cure("let the model take and give float32", py("x ^ 1", example=f"({X}.byte(),)"), PLAIN),
    cure(
        "Write that layer in another way, or try another --precision or --toolchain",
        py("F.interpolate(x, scale_factor=0.6, mode='bilinear')", more=_UNMENDED),
        py("F.interpolate(x, size=(2, 2), mode='bilinear')", more=_UNMENDED),
    ),
    cure(
        "Give real inputs with --dataset or --calibration or, in a .py model, a dataset() or a calibration()",
        int8(),
        arrays("dataset", SAMPLES),
        WITH_SET,
        WITH_DATASET,
        CALIBRATED,
    ),
    cure(
        "Correct the model, or remove that sample",
        _logarithm(f"{X} + 1", f"{X} * 0"),
        _logarithm(f"{X} + 1"),
    ),
    cure(
        "Add it, or carry an output into it with --feed",
        arrays("calibration", SAMPLES, **STATE),
        arrays("calibration", SAMPLES, SAMPLES, **STATE),
        arrays("calibration", SAMPLES, **STATE, feed=["0=1"]),
    ),
    cure(
        "Add one that yields samples",
        int8(files={"set.py": "import torch"}, dataset="set.py"),
        int8(
            files={"set.py": "import torch\n" + yielding("dataset", *[f"({X}, {X})"] * 2)}, dataset="set.py"
        ),
    ),
    cure(
        "Yield (input, target), (inputs, targets), inputs alone, or a dict of input_N, target_N and clip",
        int8(yielding("dataset", f"{{'image': {X}}}")),
        WITH_DATASET,
    ),
    cure("Give a tensor, an array or a number", int8(yielding("dataset", f"({X}, 'cat')")), WITH_DATASET),
    cure("Correct or remove that sample", int8(yielding("dataset", f"({X} / 0, {X})")), WITH_DATASET),
    cure("Give it in all or none", int8(yielding("dataset", f"({X}, {X})", X)), WITH_DATASET),
    cure(
        "Give them all the model's shape",
        int8(yielding("dataset", f"({X}, {X})", f"(torch.rand(1, 2, 5, 5), {X})")),
        WITH_DATASET,
    ),
    cure(
        "Train the prepared model, or load its weights into it",
        py(net="prepared(False)", more=_EAGER),
        TRAINED,
    ),
    cure(
        "Return the model as it was before convert()",
        py(net="nn.Sequential(torch.ao.nn.quantized.Quantize(0.1, 0, torch.quint8))"),
        TRAINED,
    ),
    cure(
        "If it was quantised after training, return the float model",
        py(net="torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))"),
        py(net="nn.Sequential(nn.Linear(4, 4))"),
    ),
    cure(
        "Submit the float model",
        py("torch.ops.quantized_decomposed.dequantize_per_tensor(x, *SCALING)", **_WIDE, backend="cpu"),
        py(backend="cpu"),
    ),
    cure("Leave out {}", py(net="prepared()", more=_EAGER), TRAINED),
    cure(
        "Calibrate on inputs that are scaled and normalised as the real ones are",
        int8(yielding("calibration", f"{X} - 1"), gives="x.relu() + x * 0.01", example=f"({X} - 0.8,)"),
        int8(yielding("calibration", f"{X} * 1.2 - 1"), gives="x.relu() + x * 0.01", example=f"({X} - 0.8,)"),
    ),
    cure(
        "Check that the calibration covers the example input{}",
        int8(yielding("calibration", f"torch.linspace(0, 1, 16).view(4, 4) + {X} / 999"), gives=_DIFFERENCE),
        int8(yielding("calibration", *[X] * 8), gives=_DIFFERENCE),
    ),
    cure("Leave out --layer-precision", py(layer_precision=["conv=int16"]), PLAIN),
    cure("Check the range of its motion", int8(gives=_WARP.format(20_000)), int8(gives=_WARP.format(1))),
    cure("Write it with torch.export.save", Try("model.pt2", {"model.pt2": "weights"}), made("plain.pt2")),
    cure("Save it again without removing them", made("bare.pt2"), made("plain.pt2")),
    # Other backends.
    cure("Give --precision int8 or fp32", py(precision="int16", backend="cpu"), py(backend="cpu")),
    cure("Give --precision fp32", int8(gives="x.sin()", backend="cpu"), py("x.sin()", backend="portable")),
    cure("Use --backend portable", py("x.cumsum(1)", backend="cpu"), py("x.cumsum(1)", backend="portable")),
    cure("Give --backend {}, or submit its .py or .pt2 for {}", made("plain.pte"), PTE, PLAIN),
    cure(
        "To measure the whole model as it is, give --backend nx+cpu",
        py("(x * 2).argmin(1)"),
        py("(x * 2).argmin(1)", backend="nx+cpu"),
    ),
    cure(
        "Run it whole with --backend nx+cpu, or submit its .py or .pt2",
        made("partly.pte"),
        made("partly.pte", backend="nx+cpu"),
    ),
    cure("Submit its .py or .pt2", made("foreign.pte"), PLAIN, made("plain.pt2")),
    cure("Export the one to run as `forward`", made("renamed.pte", backend="portable"), PTE),
    cure(
        "Fix its value inside the model, or submit the .py or .pt2",
        made("scalar.pte", backend="portable"),
        PTE,
    ),
    cure("Add .contiguous()", made("turned.pte", backend="portable"), PTE),
    # ONNX.
    cure("Export the model with one", made("shapeless.onnx"), ONNX),
    cure("Put that file beside it", made("apart.onnx"), made("apart.onnx", "gain.bin")),
    cure(
        "Choose the size to time, as in --shape {}{}",
        made("open.onnx"),
        made("open.onnx", shapes=["1,2,64,64"]),
    ),
    cure(
        "Name each input once, as in --shape input_0=DIMS",
        made("open.onnx", shapes=["image=1,2,4,4"]),
        made("open.onnx", shapes=["input_0=1,2,4,4"]),
    ),
    cure(
        "Replace them, or cut them off with onnx.utils.extract_model", made("tailed.onnx"), made("cut.onnx")
    ),
    cure(
        "Quantise it statically in the QDQ format, or submit the float model with --precision int8",
        made("dynamic.onnx"),
        made("plain.onnx", precision="int8"),
    ),
    cure("Export it again with opset {} or later", made("old.onnx"), ONNX),
    cure(
        "Export it with tensors of float32, float16, bool, or signed integers of 8 bits or more",
        made("text.onnx"),
        ONNX,
    ),
    cure("Export the model for inference", made("training.onnx"), made("inference.onnx")),
    cure("Cast its inputs to float first", made("byte_sum.onnx"), made("float_sum.onnx")),
    cure("Cast them to float first", made("integer_mean.onnx"), made("float_mean.onnx")),
    cure("Use signed types", made("unsigned.onnx"), made("signed.onnx")),
    cure("Divide it by {}, or use images", _bytes(SAMPLES * 255), _bytes(SAMPLES)),
    # LiteRT.
    cure("Give the model numbers", made("text.tflite"), TFLITE),
    cure("Replace or remove them", made("cumsum.tflite"), TFLITE),
    cure("resize in two steps", made("steep.tflite"), made("stepped.tflite")),
    cure(
        "Use --precision fp32, which NX cannot run",
        made("floats.tflite", precision="int8"),
        made("floats.tflite"),
    ),
    cure(
        "Make the state an input and an output of the model, and unroll any LSTM",
        made("stateful.tflite"),
        TFLITE,
    ),
    cure("Leave out --precision and --calibration", made("tiny.tflite"), made("tiny.tflite", precision=None)),
    cure(
        "Convert the model with built-in operators alone, and do their work outside it",
        Try("model.tflite", {"model.tflite": CASES / "tflite-custom-op/model.tflite"}),
        TFLITE,
    ),
]

# These need more than a request, so the test that is named follows them.
ELSEWHERE = {
    "Try another --toolchain": "test_failures.py::test_field_case_13_a_converter_crashes_in_one_toolchain",
}
# No test follows these, for the reason that is given.
UNFOLLOWED = {
    "Choose another --toolchain": "The lab lets only a toolchain of its owner's making lack a framework.",
    "If ML SDK 0.11 made it, use --toolchain executorch-1.6.0": "It takes that toolchain to make such a file.",
    "To check them, put its .etrecord beside it, or submit its .py or .pt2": "Only a phone runs the Vulkan delegate.",
    "Export it with static shapes, and pass any state in and out": "No small .pte of that kind is at hand.",
    "Fix the shape, or convert the file with model-converter and submit the .vgf with --shape": (
        "No tool here writes a .tosa with an open dimension."
    ),
    "Try another --precision or --toolchain, or submit a VGF of your own with its expected outputs": (
        "No graph is known that neither the reference model nor the emulation runs."
    ),
    "Write that layer in another way, or submit the model in another format": (
        "test_onnx.py and test_rewrites.py reach it, but the other way to write a layer is the author's to find."
    ),
    "Add one": "It comes from a job's request for a data set, not from an export.",
    "Use a bundled toolchain, or install Scenario Runner's glslc under that name": "It takes such a toolchain too.",
    "Use --precision fp32": "No .tflite is known that LiteRT's quantiser refuses, now that a part may stay float.",
    "Quantise them to int16": "It takes a warping model that was quantised by hand.",
}
