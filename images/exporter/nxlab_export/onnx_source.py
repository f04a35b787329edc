"""Loads an .onnx as a PyTorch program. ONNX Runtime says what is right."""

import contextlib
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import torch

from nxlab_export import checks, onnx_quantised, rounding, samples, shapes, torch_rounding
from nxlab_export.answer import Array, Made, Request, stage
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.from_tosa import noise
from nxlab_export.onnx_graph import Graph, has_only_integer_weights
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs

_LEAST_ERROR = 2e-7  # ONNX Runtime's sigmoid and tanh are that far off, however small their result


def load(request: Request, made: Made) -> Source:
    entry, model = request.entry, _read(request)
    weights = {one.name for one in model.graph.initializer}
    takes = [one for one in model.graph.input if one.name not in weights]
    names = [one.name for one in takes], [one.name for one in model.graph.output]
    random = _noise(request, takes, made)
    inputs = samples.first(request, random, samples.feeds(request.feed, names), made)
    example = _for_pytorch(inputs)

    stage("Computing expected outputs with ONNX Runtime")
    with users_fault(f"ONNX Runtime cannot run {entry}"):
        session = _session(str(request.path))
        expected = session.run(None, dict(zip(names[0], inputs, strict=True)))
    checks.require_finite(entry, expected)

    stage("Translating to PyTorch")
    with torch.no_grad():
        module = Graph(model, example.leaves, entry).eval()
    if not list(module.children()):
        raise bad_model(f"{entry} computes nothing from its inputs.")
    if has_only_integer_weights(model.graph):
        made.warn(
            "dynamic-range",
            f"Only the weights of {entry} are integers, so it is taken as a float model.",
        )
    is_quantised = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
    program = example.trace(module)
    program = onnx_quantised.fitted(program, example) if is_quantised else program
    trials = [(inputs, expected)]
    # Blank integers would hide what the translation does with that input.
    lively = [other if one.min() == one.max() else one for one, other in zip(inputs, random, strict=True)]
    for row in rounding.noises(list(lively), {}):
        probe = [one for one in row if one is not None]
        with contextlib.suppress(Exception):  # ONNX Runtime's own: the model may have no use for such values
            if checks.are_finite(results := session.run(None, dict(zip(names[0], probe, strict=True)))):
                trials.append((probe, results))
                break
    for given, rights in trials:
        _require_same(entry, model, program, dict(zip(names[0], given, strict=True)), rights, is_quantised)
    outputs = [
        torch.from_numpy(np.asarray(one, np.int32 if one.dtype == np.int64 else None)) for one in expected
    ]
    precision = request.choose_precision(made)
    return Source(program, example, outputs, precision, names=names, framework="ONNX Runtime")


def _session(model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # Its fused kernels round in ways of their own.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _read(request: Request) -> Any:
    try:
        model = onnx.load(request.path, format="protobuf", load_external_data=False)
    except Exception as error:  # protobuf's own
        raise bad_model(f"{request.entry} is damaged, cut short or not an ONNX model.") from error
    if not model.graph.node:
        raise bad_model(f"{request.entry} is not an ONNX model: it has no operators.")
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location" and not (request.path.parent / entry.value).is_file():
            raise bad_model(f"{request.entry} keeps its weights in {entry.value}. Put that file beside it.")
    with users_fault(f"{request.entry} cannot be loaded"):
        onnx.load_external_data_for_model(model, str(request.path.parent))
        return onnx.inliner.inline_local_functions(model) if model.functions else model


def _for_pytorch(inputs: list[Array]) -> Inputs:
    """TOSA has no int64."""
    narrowed = [array.astype(np.int32) if array.dtype == np.int64 else array for array in inputs]
    return Inputs(tuple(map(torch.from_numpy, narrowed)), {})


def _noise(request: Request, takes: list[Any], made: Made) -> list[Array]:
    declared = []
    for one in takes:
        if not one.type.tensor_type.HasField("shape"):
            raise bad_model(f"{one.name} in {request.entry} has no shape. Export the model with one.")
        dims = one.type.tensor_type.shape.dim
        declared.append(
            (one.name, [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims])
        )
    blanks = [
        np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(one.type.tensor_type.elem_type))
        for one, shape in zip(takes, shapes.fix(request, declared, made), strict=True)
    ]
    random = np.random.default_rng(0)
    return [noise(blank, random) for blank in blanks]


def _require_same(
    entry: str, model: Any, program: Any, inputs: dict[str, Array], rights: list[Array], is_quantised: bool
) -> None:
    """Keeps an attribute that the translation does not follow from ever becoming a wrong graph."""
    rounder, given = torch_rounding.Rounder(program), _for_pytorch(list(inputs.values()))

    def run(trial: int | None) -> list[Array]:
        return [one.numpy() for one in rounder.outputs(given, trial)]

    ours, units = run(None), []
    for position, (right, got) in enumerate(zip(rights, ours, strict=True)):
        if right.shape != got.shape:
            how = f"has the shape {list(got.shape)}, where ONNX Runtime's has {list(right.shape)}."
            raise _differs(entry, model.graph.output[position].name, how)
        step = torch_rounding.step_of(program, position, got) if is_quantised else None
        unit = rounding.unit_of(
            got, step, is_quantised=is_quantised and got.itemsize <= 2 and got.dtype != bool
        )
        units.append(unit and max(unit, _LEAST_ERROR))
    if (at := rounding.unexplained(ours, rights, units, run)) is None:
        return
    name, gap = model.graph.output[at].name, checks.errors_of(rights[at], ours[at]).max()
    inner = {one for node in model.graph.node for one in node.output if one} - {
        one.name for one in model.graph.output
    }
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(inner)))
    found = [*inputs.values(), *_session(model.SerializeToString()).run(None, inputs)]
    tensors = [rounding.as_signed(one) for one in found if isinstance(one, np.ndarray)]
    layer = rounding.first_differing(lambda trial: rounder.layers(given, trial), tensors)
    where = f" The first layer that differs is {layer}." if layer else ""
    raise _differs(entry, name, f"differs from ONNX Runtime's by up to {gap:.3g}.{where}")


def _differs(entry: str, output: str, how: str) -> RefusalError:
    return RefusalError(
        "workload",
        "translation-differs",
        f"Translated to PyTorch, {output} of {entry} {how} An operator has a setting that nxlab does not follow,"
        " such as a Resize's rounding, or the output is uint8. Submit the model in another format.",
    )
