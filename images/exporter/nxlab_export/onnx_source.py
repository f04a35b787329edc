"""Loads an .onnx as a PyTorch program. ONNX Runtime says what is right."""

import contextlib
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import torch

from nxlab_export import checks, onnx_quantised, samples, shapes
from nxlab_export.answer import Array, Made, Request, stage
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.from_tosa import noise
from nxlab_export.onnx_graph import Graph, has_only_integer_weights
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs

_QUANTISED_COSINE = 0.99  # rounding a tie the other way moves all that follows by a step or so


def load(request: Request, made: Made) -> Source:
    entry, model = request.entry, _read(request)
    weights = {one.name for one in model.graph.initializer}
    takes = [one for one in model.graph.input if one.name not in weights]
    names = [one.name for one in takes], [one.name for one in model.graph.output]
    random = _noise(request, takes, made)
    inputs = samples.first(request, random, samples.feeds(request.feed, names), made)
    example = _for_pytorch(inputs)

    stage("Computing expected outputs with ONNX Runtime")
    options = onnxruntime.SessionOptions()
    # Its fused kernels round in ways of their own.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    with users_fault(f"ONNX Runtime cannot run {entry}"):
        session = onnxruntime.InferenceSession(str(request.path), options, ["CPUExecutionProvider"])
        expected = session.run(None, dict(zip(names[0], inputs, strict=True)))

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
    trials = [(example, expected)]
    # A black first frame, or a state of zeros, would hide what the translation does with that input.
    probe = [other if one.min() == one.max() else one for one, other in zip(inputs, random, strict=True)]
    if not all(map(np.array_equal, probe, inputs)):
        with contextlib.suppress(Exception):  # the model may have no use for such values
            trials.append((_for_pytorch(probe), session.run(None, dict(zip(names[0], probe, strict=True)))))
    for given, rights in trials:
        for name, right, got in zip(names[1], rights, given.through(module), strict=True):
            _require_same(f"{name} of {entry}", right, got.numpy(), is_quantised)
    outputs = [
        torch.from_numpy(np.asarray(one, np.int32 if one.dtype == np.int64 else None)) for one in expected
    ]
    precision = request.choose_precision(made)
    program = example.trace(module)
    program = onnx_quantised.fitted(program, example) if is_quantised else program
    return Source(program, example, outputs, precision, names=names, framework="ONNX Runtime")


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


def _require_same(shown: str, right: Array, got: Array, is_quantised: bool) -> None:
    """So that an attribute that the translation does not follow never becomes a wrong graph."""
    gap = checks.difference(shown, right, got) if right.shape == got.shape else None
    if gap and gap.max_error is not None and gap.max_error <= checks.plain_tolerance(right)["max_error"]:
        return
    if gap and is_quantised and (gap.cosine or 0) > _QUANTISED_COSINE and right.dtype == got.dtype:
        return
    how = f"by up to {gap.max_error}" if gap else f"in shape: {list(got.shape)}, not {list(right.shape)}"
    raise RefusalError(
        "workload",
        "translation-differs",
        f"Translated to PyTorch, {shown} differs from ONNX Runtime's {how}. An operator has a setting that nxlab"
        " does not follow, such as a Resize's rounding, or the output is uint8. Submit the model in another format.",
    )
