"""Loads an .onnx as a PyTorch program. ONNX Runtime says what is right."""

import contextlib
from typing import Any

import numpy as np
import onnx
import torch

from nxlab_export import (
    checks,
    faithful,
    onnx_file,
    onnx_quantised,
    rounding,
    samples,
    shapes,
    torch_resizes,
    torch_rounding,
)
from nxlab_export.answer import Array, Made, Request, stage
from nxlab_export.delegation import user_outputs
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.from_tosa import noise
from nxlab_export.onnx_graph import PEAK, Graph, has_only_integer_weights, held, pixel_inputs
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs


def load(request: Request, made: Made) -> Source:
    entry, model = request.entry, onnx_file.read(request.path, request.entry)
    onnx_file.require_translatable(model, entry)
    weights = {one.name for one in model.graph.initializer}
    takes = [one for one in model.graph.input if one.name not in weights]
    names = [one.name for one in takes], [one.name for one in model.graph.output]
    random = _noise(request, takes, made)
    inputs = _first_sample(request, random, names, pixel_inputs(model.graph), made)

    stage("Computing expected outputs with ONNX Runtime")
    with users_fault(f"ONNX Runtime cannot run {entry}"):
        session = onnx_file.session(str(request.path))
        expected = session.run(None, dict(zip(names[0], inputs, strict=True)))
    checks.require_finite(entry, expected)

    stage("Translating to PyTorch")
    with torch.no_grad():
        module = Graph(model, inputs, entry).eval()
    example = _for_pytorch(module, inputs)
    if not list(module.children()):
        raise bad_model(f"{entry} computes nothing from its inputs.")
    if has_only_integer_weights(model.graph):
        made.warn(
            "dynamic-range",
            f"Only the weights of {entry} are integers, so it is taken as a float model.",
        )
    dense = [f"Resize at {name}" for name, step in module.named_children() if step.is_dense_resize]
    torch_resizes.warn_of_dense(made, dense)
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
        feed = dict(zip(names[0], given, strict=True))
        _require_same(entry, model, program, feed, _for_pytorch(module, given), rights, is_quantised)
    types = _types(program)
    outputs = [torch.from_numpy(held(one, dtype)) for one, dtype in zip(expected, types, strict=True)]
    pixels = [name for name in names[0] if name in module.pixels] + [
        name
        for name, one, dtype in zip(names[1], expected, types, strict=True)
        if (one.dtype.kind, dtype.kind) == ("u", "f")
    ]
    if pixels:
        made.warn(
            "bytes-as-pixels",
            f"The backend has no uint8, so {', '.join(pixels)} of {entry} runs from 0 to 1, where 1 stands for {PEAK}.",
        )
    precision = request.choose_precision(made)
    return Source(program, example, outputs, precision, names=names, framework="ONNX Runtime")


def _for_pytorch(module: Graph, inputs: list[Array]) -> Inputs:
    return Inputs(tuple(map(torch.from_numpy, module.held_inputs(inputs))), {})


def _first_sample(
    request: Request, random: list[Array], names: tuple[list[str], list[str]], pixels: set[str], made: Made
) -> list[Array]:
    """Gives the example in ONNX's types. A sample has pixels from 0 to 1, so bytes among them are a mistake."""
    fed, places = (
        samples.feeds(request.feed, names),
        [at for at, name in enumerate(names[0]) if name in pixels],
    )
    like = [held(one, np.dtype(np.float32)) if at in places else one for at, one in enumerate(random)]
    stored = [
        samples.Stored.sent(role, request, list(like), fed)
        for role, told in request.samples.items()
        if places and "entry" not in told
    ]
    for data, row in ((one, one.given(number)) for one in stored for number in range(len(one))):
        for at in places:
            if (one := row[at]) is not None and not 0 <= one.min() <= one.max() <= 1:
                raise RefusalError(
                    "input",
                    "dataset-misfit",
                    f"In {data.name}, input_{at} runs from {one.min():g} to {one.max():g}, but the uint8"
                    f" {names[0][at]} of {request.entry} is given from 0 to 1. Divide it by {PEAK}, or use images.",
                )
    first = samples.first(request, like, fed, made)
    return [
        np.asarray(np.rint(one * PEAK), np.uint8) if at in places else one for at, one in enumerate(first)
    ]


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
    entry: str,
    model: Any,
    program: Any,
    inputs: dict[str, Array],
    given: Inputs,
    rights: list[Array],
    is_quantised: bool,
) -> None:
    """Keeps a fault of the translation from ever becoming a wrong graph."""
    rounder = torch_rounding.Rounder(program)
    wanted = {
        at: held(right, dtype) for at, (right, dtype) in enumerate(zip(rights, _types(program), strict=True))
    }
    if not (gap := faithful.first_gap(program, rounder, given, wanted, is_quantised=is_quantised)):
        return
    name = model.graph.output[gap[0]].name
    inner = {one for node in model.graph.node for one in node.output if one} - {
        one.name for one in model.graph.output
    }
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(inner)))
    found = [*inputs.values(), *onnx_file.session(model.SerializeToString()).run(None, inputs)]
    tensors = [rounding.as_signed(one) for one in found if isinstance(one, np.ndarray)]
    layer = rounding.first_differing(lambda trial: rounder.layers(given, trial), tensors)
    where = f" The first layer that differs is {layer}." if layer else ""
    raise RefusalError(
        "workload",
        "translation-differs",
        f"Translated to PyTorch, {name} of {entry} {gap[1]}{where} ONNX leaves some results open, such as that of a"
        f" Cast that overflows. {faithful.CURE}",
    )


def _types(program: Any) -> list[np.dtype[Any]]:
    return [np.dtype(str(node.meta["val"].dtype).removeprefix("torch.")) for node in user_outputs(program)]
