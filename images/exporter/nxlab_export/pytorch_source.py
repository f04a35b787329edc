"""Loads a user's .py or .pt2, and quantises it."""

import importlib.util
import itertools
import random
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from nxlab_export.answer import Made, Request, stage
from nxlab_export.failures import bad_model, users_fault

_MAX_CALIBRATION_SAMPLES = 10_000


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, given: Any) -> "Inputs":
        """From a tuple or list of arguments, a dictionary of keyword arguments, or one tensor."""
        if isinstance(given, Mapping):
            return cls((), dict(given)).dense()
        return cls(tuple(given) if isinstance(given, tuple | list) else (given,), {}).dense()

    def dense(self) -> "Inputs":
        """A copy in which each tensor is contiguous or channels-last, the two layouts of a VGF."""
        return Inputs(*pytree.tree_map_only(torch.Tensor, _dense, (self.args, self.kwargs)))

    @property
    def leaves(self) -> list[Any]:
        return list(pytree.tree_leaves((self.args, self.kwargs)))

    def through(self, module: Any) -> list[Any]:
        """The module's flattened outputs. It gets a copy, since it may write to its inputs."""
        copy = self.dense()
        with torch.no_grad():
            return list(pytree.tree_leaves(module(*copy.args, **copy.kwargs)))

    def trace(self, module: Any) -> Any:
        copy = self.dense()
        return torch.export.export(module, copy.args, copy.kwargs)


@dataclass(frozen=True)
class Source:
    program: Any  # an ExportedProgram
    example: Inputs
    outputs: list[Any]  # for the example
    precision: str
    calibration: Callable[[], Iterable[Any]] | None = None
    quantised: bool = False


def load(request: Request, made: Made) -> Source:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    source = (_from_python if request.path.suffix.lower() == ".py" else _from_archive)(request, made)
    if not (widths := _quantised_widths(source.program)):
        return source
    if request.precision == "fp32":
        raise bad_model(f"{request.entry} is already quantised, so it cannot be fp32. Leave out --precision.")
    _mark_for_arm(source.program)
    precision = "int16" if torch.int16 in widths else "int8"
    return Source(source.program, source.example, source.outputs, precision, quantised=True)


def quantise(source: Source, spec: Any, entry: str, made: Made) -> Any:
    """The module with quantise and dequantise operators, calibrated by PT2E."""
    from executorch.backends.arm.quantizer import VgfQuantizer, arm_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    stage(f"Quantising to {source.precision}")
    config = arm_quantizer.get_symmetric_quantization_config
    if source.precision == "int16":
        config = arm_quantizer.get_symmetric_a16w8_quantization_config
    quantizer = VgfQuantizer(spec).set_global(config(is_per_channel=True))
    # With its guards, the module holds a call that the quantiser's passes refuse.
    observed = prepare_pt2e(source.program.module(check_guards=False), quantizer)
    count = 0
    with users_fault(f"calibration() in {entry} failed"):
        samples = source.calibration() if source.calibration else [source.example]
        for count, given in enumerate(itertools.islice(samples, _MAX_CALIBRATION_SAMPLES), 1):
            sample = given if isinstance(given, Inputs) else Inputs.of(given)
            if _outline(sample) != _outline(source.example):
                raise bad_model(
                    f"Sample {count} of calibration() in {entry} is {_outline(sample)}, but the example"
                    f" inputs are {_outline(source.example)}. Yield inputs like the example, with no labels."
                )
            sample.through(observed)
    if not count:
        raise bad_model(f"calibration() in {entry} yielded nothing. Yield input tuples, or remove it.")
    if not source.calibration:
        made.warn(
            "calibrated-on-example",
            "CALIBRATED ON THE EXAMPLE INPUT ALONE: the int8 ranges fit that one input, so this export is"
            " good for timing and not for accuracy. In a .py model, add a calibration() of real inputs.",
        )
    made.calibration_samples = count
    return convert_pt2e(observed)


def _from_python(request: Request, made: Made) -> Source:
    entry = request.entry
    folder = str(request.path.parent)
    sys.path.insert(0, folder)
    sys.argv = [request.path.name]
    with users_fault(f"{entry} could not be imported"):
        file = _import(request)
    if not callable(getattr(file, "build", None)):
        raise bad_model(f"{entry} has no build(). Add one that returns (module, example_inputs).")
    precision = request.precision or getattr(file, "PRECISION", "fp32")
    if precision not in ("fp32", "int8", "int16"):
        raise bad_model(f'PRECISION in {entry} is {precision!r}. It must be "fp32", "int8" or "int16".')
    calibration = getattr(file, "calibration", None)
    if isinstance(calibration, ModuleType):  # the user imported a calibration.py
        calibration = None
    with users_fault(f"build() in {entry} failed"):
        built = file.build(**request.params)
    if not (isinstance(built, tuple | list) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise bad_model(f"build() in {entry} must return (module, example_inputs), not {_kinds(built)}.")
    module, example = built[0], Inputs.of(built[1])
    if not any(isinstance(leaf, torch.Tensor) for leaf in example.leaves):
        raise bad_model(
            f"The example inputs from build() in {entry} must be tensors, not {_kinds(built[1])}."
        )
    with users_fault(f"The model in {entry} failed on its example inputs"):
        if not isinstance(module, torch.fx.GraphModule):  # an exported module refuses eval()
            module.eval()
        outputs = example.through(module)
    stage("Tracing with torch.export")
    with users_fault(f"torch.export cannot trace the model in {entry}"):
        program = example.trace(module)
    # From here on, a file of the user's must not stand in for a module that the toolchain imports.
    sys.path[:] = [*(path for path in sys.path if path != folder), folder]

    if getattr(file, "RANDOM_WEIGHTS", False):
        made.warn("random-weights", f"{entry} has random weights: its outputs mean nothing.")
    if calibration and not request.precision and not hasattr(file, "PRECISION"):
        made.warn("calibration-unused", f"{entry} has a calibration(), which only --precision int8 uses.")
    return Source(program, example, outputs, precision, calibration)


def _import(request: Request) -> ModuleType:
    # Under its own name, so that its neighbours and pickled weights can refer to it.
    name = request.path.stem
    if name in sys.modules or name in ("executorch", "torchao", "tosa") or not name.isidentifier():
        name = "nxlab_model"
    loader = SourceFileLoader(name, str(request.path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _from_archive(request: Request, made: Made) -> Source:
    # Registers the operators that a quantised program calls.
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    entry = request.entry
    if not zipfile.is_zipfile(request.path):
        raise bad_model(f"{entry} is cut short, or is not a .pt2. Write it with torch.export.save.")
    with users_fault(f"PyTorch {torch.__version__} cannot load {entry}"), request.path.open("rb") as stream:
        program = torch.export.load(stream)
    if not program.example_inputs:
        raise bad_model(f"{entry} holds no example inputs. Save it again without removing them.")
    example = Inputs(*program.example_inputs).dense()
    with users_fault(f"{entry} failed on its example inputs"):
        module = program.module(check_guards=False)
        outputs = example.through(module)
        if program.range_constraints:
            program = example.trace(module)
            made.warn("shapes-fixed", f"The dynamic shapes of {entry} were fixed at {_outline(example)}.")
    return Source(program, example, outputs, request.precision or "fp32")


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


def _dense(tensor: Any) -> Any:
    channels_last = not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
    return tensor.detach().clone(
        memory_format=torch.channels_last if channels_last else torch.contiguous_format
    )


def _outline(inputs: Inputs) -> str:
    return ", ".join(
        f"{str(leaf.dtype).removeprefix('torch.')} {list(leaf.shape)}"
        if isinstance(leaf, torch.Tensor)
        else type(leaf).__name__
        for leaf in inputs.leaves
    )


def _kinds(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(type(item).__name__ for item in value[:8])})"
    return type(value).__name__
