"""A .tflite, through Arm's TOSA converter. Its inputs are seeded noise, and LiteRT says what is right."""

import contextlib
import filecmp
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nxlab_export import (
    checks,
    litert_lowering,
    litert_model,
    litert_quantisation,
    litert_rewrites,
    lowering,
    rounding,
    samples,
    shapes,
    tosa_graph,
)
from nxlab_export.answer import TOSA, Array, Made, Request, Tensor, precision_of, save_example, stage
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.from_tosa import noise

_STATIC = Path("/tmp/model.tflite")
_SHIFTS: dict[int | None, int] = {2: 1, 3: -1}  # the trials in which every value moves one way


def export(request: Request) -> Made:
    made = Made()
    model = litert_model.read(request)
    litert_model.densify(model, request.entry)
    litert_model.dequantise_weights(model, request.entry, made)
    tensors = [model.subgraphs[0].tensors[index] for index in model.subgraphs[0].inputs]
    declared = [(litert_model.name_of(tensor), litert_model.dims_of(tensor)) for tensor in tensors]
    chosen = shapes.fix(request, declared, made)
    if any("?" in dims for _, dims in declared):
        _fix_shapes(model, chosen, request.entry)
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        tensor.shapeSignature = None
    litert_model.write(model, _STATIC)
    precision = request.choose_precision(made)
    own, exact = litert_model.quantised_to(model), None
    made.precision_stated |= bool(own)
    if own and (request.precision not in (None, "int8", own) or "calibration" in request.samples):
        raise bad_model(
            f"{request.entry} is already quantised, to {own}. Leave out --precision and --calibration."
        )
    random = np.random.default_rng(0)
    inputs = [
        noise(np.zeros(shape, litert_model.dtype_of(one)), random)
        for one, shape in zip(tensors, chosen, strict=True)
    ]
    if not any(warning["code"] == "dynamic-range" for warning in made.warnings):  # LiteRT rounds such inputs
        _require_as_given(request, model, inputs)
    if precision != "fp32" and not own:
        fed = samples.feeds(request.feed, litert_model.names_of(model))
        inputs = samples.first(request, inputs, fed, made)
        *_, exact = _run(request.entry, inputs)
        checks.require_finite(request.entry, exact)
        _rewrite(model, precision, request.entry, inputs)
        model = litert_quantisation.quantise(_STATIC, precision, inputs, fed, request, made)
    else:
        _rewrite(model, None, request.entry, inputs)
    if not own:
        save_example(inputs)
    unconverted = Path(shutil.copy(_STATIC, _STATIC.with_stem("unconverted")))
    litert_lowering.convert(model, _STATIC, request.entry, made, is_integer=bool(own) or precision != "fp32")

    stage("Computing expected outputs with LiteRT")
    takes, gives, inputs, expected = _run(request.entry, inputs)
    checks.require_finite(request.entry, expected)
    made.inputs = [_tensor("input", index, details) for index, details in enumerate(takes)]
    for tensor, original in zip(made.inputs, tensors, strict=True):
        if original.type == schema.TensorType.UINT8 and not litert_model.is_scaled(original):
            tensor.scale = tensor.zero_point = None  # the model takes bytes, whatever it makes of them
    made.outputs = [_tensor("output", index, details) for index, details in enumerate(gives)]
    for tensor, details in zip(made.outputs, gives, strict=True):
        tensor.made_by, tensor.joined_at = litert_model.origin_of(model, details["index"])
    steps = [_dequantised_step(model, details["index"]) for details in gives]
    probes = _probes(model, request.entry, made, inputs, steps)
    outside, inside = precision_of([*probes[0].inputs, *probes[0].expected]), litert_model.quantised_to(model)
    is_uint8 = (outside, inside) == ("uint8", "int8") and not any(steps)
    has_floats = any(one.type == schema.TensorType.FLOAT32 for one in model.subgraphs[0].tensors)
    made.precision = outside if is_uint8 else inside or ("fp32" if has_floats else outside)
    if exact is not None:
        real = [
            (array.astype(np.float32) - (one.zero_point or 0)) * (one.scale or 1)
            for one, array in zip(made.outputs, expected, strict=True)
        ]
        checks.compare_with_float(made, exact, real)
    if not filecmp.cmp(unconverted, _STATIC, shallow=False):
        before = _as_lowered(_run(request.entry, inputs, unconverted)[3], tosa_graph.boundary(TOSA)[1])
        units, example = lowering.units(made, probes[0]), probes[0]
        if (at := rounding.unexplained(example.expected, before, units, example.trial)) is not None:
            raise _changed(model, request.entry, at)
    lowering.check(made, request.entry, "LiteRT", probes)
    return made


def _probes(
    model: Any, entry: str, made: Made, example: list[Array], steps: list[float | None]
) -> list[lowering.Probe]:
    """Gives the example, and noise, which shows what a smooth or a blank example would hide."""
    takes, gives = tosa_graph.boundary(TOSA)
    scaled = [one.position for one in made.inputs if one.scale]
    is_quantised = bool(litert_model.quantised_to(model))

    def nudged(inputs: list[Array], trial: int | None) -> list[Array]:
        """LiteRT's kernels cannot be made to round otherwise, so a trial moves the inputs by a step instead."""
        chance, moved = np.random.default_rng(trial), list(inputs)
        for position, array in enumerate(inputs if trial is not None else ()):
            signs = _SHIFTS.get(trial) or chance.integers(-1, 2, array.shape)
            if position in scaled:
                unit, ends = rounding.unit_of(array, None, is_quantised=True), np.iinfo(array.dtype)
                moved[position] = np.asarray(
                    np.clip(array.astype("i4") + signs * unit, ends.min, ends.max), array.dtype
                )
            elif array.dtype.kind == "f":
                step = np.ptp(array) / 255 if is_quantised else array * np.finfo(array.dtype).eps
                moved[position] = np.asarray(array + signs * step, array.dtype)
        return moved

    def probe(name: str, inputs: list[Array]) -> lowering.Probe:
        def outputs(trial: int | None) -> list[Array]:
            return _as_lowered(_run(entry, nudged(inputs, trial))[3], gives)

        def layers(trial: int | None) -> list[rounding.Layer]:
            return _layers(model, nudged(inputs, trial))

        return lowering.Probe(name, _as_lowered(inputs, takes), outputs(None), steps, outputs, layers)

    probes = [probe("the example input", example)]
    ranges = {at: (np.iinfo(example[at].dtype).min, np.iinfo(example[at].dtype).max) for at in scaled}
    for row in rounding.noises(list(example), ranges):
        with contextlib.suppress(RefusalError):  # LiteRT refuses the root of a negative number
            if checks.are_finite((found := probe("noise", [one for one in row if one is not None])).expected):
                return [*probes, found]
    return probes


def _layers(model: Any, inputs: list[Array]) -> list[rounding.Layer]:
    runtime = Interpreter(
        str(_STATIC),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    runtime.allocate_tensors()
    for details, array in zip(runtime.get_input_details(), inputs, strict=True):
        runtime.set_tensor(details["index"], array)
    runtime.invoke()
    graph = model.subgraphs[0]
    layers: list[rounding.Layer] = []
    made: dict[int, list[int]] = {tensor: [] for tensor in graph.inputs}
    for operator in graph.operators:
        if sources := [made[tensor] for tensor in operator.inputs if tensor in made]:
            for tensor in operator.outputs:
                made[tensor], values = [len(layers)], rounding.as_signed(runtime.get_tensor(tensor))
                name = litert_model.described(model, operator, tensor)
                layers.append(rounding.Layer(name, values, [at for source in sources for at in source]))
    return layers


def _run(
    entry: str, inputs: list[Array], path: Path = _STATIC
) -> tuple[list[Any], list[Any], list[Array], list[Array]]:
    """The details of its inputs and outputs, and their values. A float is quantised for an integer input."""
    with users_fault(f"LiteRT cannot run {entry}"):
        # The optimised kernels round in ways of their own.
        runtime = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        for details, array in zip(runtime.get_input_details(), inputs, strict=True):
            if -1 in details["shape_signature"]:
                runtime.resize_tensor_input(details["index"], array.shape)
        runtime.allocate_tensors()
        takes, gives = runtime.get_input_details(), runtime.get_output_details()
        inputs = list(map(_stored, inputs, takes))
        for details, array in zip(takes, inputs, strict=True):
            runtime.set_tensor(details["index"], array)
        runtime.invoke()
        return takes, gives, inputs, [runtime.get_tensor(details["index"]) for details in gives]


def _stored(array: Array, details: dict[str, Any]) -> Array:
    if array.dtype == details["dtype"]:
        return array
    (scale, zero_point), limits = details["quantization"], np.iinfo(details["dtype"])
    return np.asarray(np.clip(np.round(array / scale) + zero_point, limits.min, limits.max), details["dtype"])


def _fix_shapes(model: Any, chosen: list[list[int]], entry: str) -> None:
    """A VGF needs every tensor's shape, and only a run gives those that operators compute."""
    litert_model.write(model, _STATIC)
    with users_fault(f"LiteRT cannot run {entry} with the shapes {chosen}"):
        runtime = Interpreter(
            str(_STATIC), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        for details, shape in zip(runtime.get_input_details(), chosen, strict=True):
            runtime.resize_tensor_input(details["index"], shape)
        runtime.allocate_tensors()
        for details in runtime.get_input_details():
            runtime.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
        runtime.invoke()
    tensors = model.subgraphs[0].tensors
    for details in runtime.get_tensor_details():
        if details["index"] < len(tensors):
            tensors[details["index"]].shape = details["shape"]


def _as_lowered(arrays: list[Array], slots: list[tosa_graph.Slot]) -> list[Array]:
    """TOSA has no int64, so the converter makes such a tensor int32."""
    return [
        array.astype(np.int32) if array.dtype == np.int64 and slot.dtype == "int32" else array
        for array, slot in zip(arrays, slots, strict=True)
    ]


def _rewrite(model: Any, precision: str | None, entry: str, inputs: list[Array]) -> None:
    """Works round the tools' faults, and shows that this changed no result. `precision` is that to quantise to."""
    is_changed = litert_rewrites.for_converter(model)
    if not (is_changed | bool(precision and litert_rewrites.for_quantiser(model, precision))):
        return
    trials = [(inputs, _run(entry, inputs)[3])]
    signed = [one for one in next(rounding.noises(list(inputs), {})) if one is not None]
    with contextlib.suppress(RefusalError):  # LiteRT refuses the root of a negative number
        if checks.are_finite(rights := _run(entry, signed)[3]):
            trials.append((signed, rights))
    litert_model.write(model, _STATIC)
    for given, rights in trials:
        _require_same(model, entry, given, rights)


def _require_as_given(request: Request, model: Any, inputs: list[Array]) -> None:
    """Unpacking the weights and fixing the shapes must not change what the user's own file gives."""
    _require_same(model, request.entry, inputs, _run(request.entry, inputs, request.path)[3])


def _require_same(model: Any, entry: str, inputs: list[Array], rights: list[Array]) -> None:
    for position, (right, got) in enumerate(zip(rights, _run(entry, inputs)[3], strict=True)):
        if not checks.errors_of(right, got).max(initial=0) <= checks.plain_tolerance(right)["max_error"]:
            raise _changed(model, entry, position)


def _changed(model: Any, entry: str, output: int) -> RefusalError:
    origin, _ = litert_model.origin_of(model, model.subgraphs[0].outputs[output])
    message = f"nxlab rewrote operators of {entry} for the converter, which changed the result of {origin}."
    return RefusalError("workload", "translation-differs", message)


def _tensor(role: str, index: int, details: dict[str, Any]) -> Tensor:
    layout = "NHWC" if len(details["shape"]) == 4 else None
    tensor = Tensor(index, details["name"], index, f"{role}_{index}", layout)
    scale, zero_point = details["quantization"]
    if scale and np.dtype(details["dtype"]).kind != "f":
        tensor.scale, tensor.zero_point = float(scale), int(zero_point)
    return tensor


def _dequantised_step(model: Any, output: int) -> float | None:
    """The scale of the integers behind a float output, if there are any. Tolerances count 255 steps to a range."""
    graph = model.subgraphs[0]
    for operator in graph.operators:
        kind = litert_model.kind_of(model, operator)
        if kind == schema.BuiltinOperator.DEQUANTIZE and output in operator.outputs:
            integers = graph.tensors[operator.inputs[0]]
            if getattr(integers.quantization, "scale", None) is not None:
                return float(integers.quantization.scale[0]) * (
                    257 if integers.type == schema.TensorType.INT16 else 1
                )
    return None
