"""Loads a user's .py, .pt2 or .onnx as a traced program."""

import importlib
import random
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import torch

from nxlab_export import delegation, locations, shapes, torch_bytes, trained, user_code
from nxlab_export.answer import Made, Request, stage
from nxlab_export.failures import bad_model, users_fault
from nxlab_export.torch_inputs import Inputs, outline


@dataclass(frozen=True)
class Source:
    program: Any  # an ExportedProgram
    example: Inputs
    outputs: list[Any]  # for the example
    precision: str
    calibration: Callable[[], Iterable[Any]] | None = None
    dataset: Callable[[], Any] | None = None
    quantised: bool = False
    names: tuple[list[str], list[str]] | None = None  # of the inputs and outputs, if not the program's
    framework: str = "PyTorch"  # what computed `outputs`
    layer_precision: Sequence[Sequence[str]] = ()
    bytes: Sequence[int] = ()  # the inputs that were uint8, and are now int16

    @property
    def input_names(self) -> list[str]:
        positions = range(len(self.example.leaves))
        return self.names[0] if self.names else [delegation.input_name(self.program, at) for at in positions]

    @property
    def output_names(self) -> list[str]:
        positions = range(len(self.outputs))
        return self.names[1] if self.names else [delegation.output_name(self.program, at) for at in positions]


def seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def load(request: Request, made: Made) -> Source:
    seed(0)
    loaders = {".py": _from_python, ".pt2": _from_archive, ".onnx": _from_onnx}
    source = loaders[request.path.suffix.lower()](request, made)
    delegation.refuse_writes(source.program, request.entry)
    if request.backend.startswith("nx") and request.path.suffix.lower() != ".onnx":
        source = _fitted(source, request.entry, made)
    widths = _quantised_widths(source.program)
    if request.layer_precision and (widths or source.precision == "fp32"):
        state = "is already quantised" if widths else "is exported in fp32"
        raise bad_model(f"{request.entry} {state}. Leave out --layer-precision.")
    if not widths:
        return replace(source, layer_precision=request.layer_precision)
    precision = "int16" if torch.int16 in widths else "int8"
    if request.precision not in (None, "int8", precision) or "calibration" in request.samples:
        option = "--calibration" if "calibration" in request.samples else "--precision"
        raise bad_model(f"{request.entry} is already quantised, to {precision}. Leave out {option}.")
    _mark_for_arm(source.program)
    made.precision_stated = True
    return replace(source, precision=precision, quantised=True)


def _fitted(source: Source, entry: str, made: Made) -> Source:
    """Gives the model the types that Arm's backend needs."""
    source = replace(source, program=trained.with_integer_biases(source.program, source.example))
    if not (wider := torch_bytes.taking_int16(source.program, source.example)):
        return source
    made.warn("bytes-widened", f"The backend has no uint8, so the VGF takes the bytes of {entry} as int16.")
    own = source.calibration
    calibration = (lambda: map(torch_bytes.widened, own())) if own else None
    places = [
        at for at, one in enumerate(source.example.leaves) if getattr(one, "dtype", None) == torch.uint8
    ]
    return replace(source, program=wider[0], example=wider[1], calibration=calibration, bytes=places)


def import_file(request: Request) -> ModuleType:
    return user_code.load(request.path)


def _from_onnx(request: Request, made: Made) -> Source:
    from nxlab_export import onnx_source

    return onnx_source.load(request, made)


def _from_python(request: Request, made: Made) -> Source:
    entry = request.entry
    build = f"{request.function}()"
    with users_fault(f"{entry} could not be imported"):
        file = import_file(request)
    builder = user_code.builder(file, request.function, request.params, entry)
    precision = request.choose_precision(made, getattr(file, "PRECISION", None))
    if precision not in ("fp32", "int8", "int16"):
        raise bad_model(f'PRECISION in {entry} is {precision!r}. It must be "fp32", "int8" or "int16".')
    calibration = getattr(file, "calibration", None)
    if isinstance(calibration, ModuleType):  # the user imported a calibration.py
        calibration = None
    dataset = getattr(file, "dataset", None)
    made.has_dataset = callable(dataset) and not isinstance(dataset, type)
    with users_fault(f"{build} in {entry} failed"), locations.noting_modules() as adopt:
        built = builder(**request.params)
    if not (isinstance(built, tuple | list) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise bad_model(f"{build} in {entry} must return (module, example_inputs), not {_kinds(built)}.")
    module, example = built[0], Inputs.of(built[1])
    adopt(module)
    if not any(isinstance(leaf, torch.Tensor) for leaf in example.leaves):
        raise bad_model(
            f"The example inputs from {build} in {entry} must be tensors, not {_kinds(built[1])}."
        )
    with users_fault(f"The model in {entry} failed on its example inputs"):
        if not isinstance(module, torch.fx.GraphModule):  # an exported module refuses eval()
            module.eval()
        trained.freeze(module, entry)
        outputs = example.through(module)
    stage("Tracing with torch.export")
    with users_fault(f"torch.export cannot trace the model in {entry}"):
        program = trained.traced(module, example)
    user_code.step_back()

    if getattr(file, "RANDOM_WEIGHTS", False):
        made.warn("random-weights", f"{entry} has random weights: its outputs mean nothing.")
    return Source(program, example, outputs, precision, calibration, dataset if made.has_dataset else None)


def _from_archive(request: Request, made: Made) -> Source:
    # Registers the operators that a quantised program calls.
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    entry = request.entry
    if not zipfile.is_zipfile(request.path):
        raise bad_model(f"{entry} is cut short, or is not a .pt2. Write it with torch.export.save.")
    with users_fault(f"PyTorch {torch.__version__} cannot load {entry}"), request.path.open("rb") as stream:
        program = saved = torch.export.load(stream)
    if not program.example_inputs:
        raise bad_model(f"{entry} holds no example inputs. Save it again without removing them.")
    example = Inputs(*program.example_inputs).dense()
    example = _reshaped(request, program, example) if request.shapes else example
    inputs = f"the inputs that --shape gives, {outline(example)}" if request.shapes else "its example inputs"
    with users_fault(f"{entry} failed on {inputs}"):
        module = program.module(check_guards=False)
        outputs = example.through(module)
        if program.range_constraints:
            program = example.trace(module)
        if program is not saved and not request.shapes:
            made.warn("shapes-fixed", f"The dynamic shapes of {entry} were fixed at {outline(example)}.")
    return Source(program, example, outputs, request.choose_precision(made))


def _reshaped(request: Request, program: Any, example: Inputs) -> Inputs:
    """The example's values, repeated or cut to the shapes that --shape gives."""
    dims = [getattr(node.meta.get("val"), "shape", ()) for node in delegation.user_inputs(program)]
    declared = [
        (delegation.input_name(program, position), [dim if isinstance(dim, int) else "?" for dim in own])
        for position, own in enumerate(dims)
    ]
    chosen, leaves = shapes.given(request, declared), example.leaves
    # An input that is not named follows those that it shares a dimension with.
    sizes = {
        str(dim): size for at, shape in chosen.items() for dim, size in zip(dims[at], shape, strict=True)
    }
    for position, old in enumerate(example.leaves):
        if not dims[position]:
            continue
        shape = chosen.get(position) or [
            sizes.get(str(dim), size) for dim, size in zip(dims[position], old.shape, strict=True)
        ]
        if list(old.shape) == shape:
            continue
        values = torch.from_numpy(np.resize(old.numpy(), shape))
        leaves[position] = (
            values if old.is_contiguous() else values.contiguous(memory_format=torch.channels_last)
        )
    return example.with_leaves(leaves)


def _quantised_widths(program: Any) -> set[Any]:
    return {
        argument
        for node in program.graph.nodes
        if str(node.target).startswith("quantized_decomposed.dequantize")
        for argument in node.args
        if isinstance(argument, torch.dtype)
    }


def _mark_for_arm(program: Any) -> None:
    """The backend takes only operators that Arm's quantiser marked, which another quantiser does not do."""
    from executorch.backends.arm.common.annotation_meta import ArmAnnotationInfo

    key = ArmAnnotationInfo.CUSTOM_META_KEY
    nodes = [node for node in program.graph.nodes if node.op == "call_function"]
    if any(key in node.meta.get("custom", {}) for node in nodes):
        return
    for node in nodes:
        fed = any(".dequantize_" in str(source.target) for source in node.all_input_nodes)
        if fed or any(".quantize_" in str(user.target) for user in node.users):
            node.meta["custom"] = {**node.meta.get("custom", {}), key: {"quantized": True}}


def _kinds(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(type(item).__name__ for item in value[:8])})"
    return type(value).__name__
