"""A .tflite, through Arm's TOSA converter. Its inputs are seeded noise, and LiteRT says what is right."""

import re
import struct
import subprocess
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nxlab_export import checks, programs
from nxlab_export.answer import OUT, TOSA, Made, Request, Tensor, precision_of, stage
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.from_tosa import noise

_MLIR = OUT / "model.mlir"
_STATIC = Path("/tmp/model.tflite")


def export(request: Request) -> Made:
    made = Made()
    model = _read(request)
    graph = model.subgraphs[0]
    if any(-1 in _signature(graph.tensors[index]) for index in graph.inputs):
        shapes = ", ".join(str(list(map(int, graph.tensors[index].shape))) for index in graph.inputs)
        made.warn("shapes-fixed", f"The dynamic shapes of {request.entry} were fixed at {shapes}.")
    _write_static(model)
    _convert(request.entry)

    stage("Computing expected outputs with LiteRT")
    random = np.random.default_rng(0)
    with users_fault(f"LiteRT cannot run {request.entry}"):
        # The optimised kernels round in ways of their own.
        runtime = Interpreter(str(_STATIC), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        runtime.allocate_tensors()
        takes, gives = runtime.get_input_details(), runtime.get_output_details()
        inputs = [noise(np.zeros(details["shape"], details["dtype"]), random) for details in takes]
        for details, array in zip(takes, inputs, strict=True):
            runtime.set_tensor(details["index"], array)
        runtime.invoke()
        expected = [runtime.get_tensor(details["index"]) for details in gives]

    made.inputs = [_tensor("input", index, details) for index, details in enumerate(takes)]
    made.outputs = [_tensor("output", index, details) for index, details in enumerate(gives)]
    steps = [_dequantised_step(model, details["index"]) for details in gives]
    made.precision = "int8" if any(steps) else precision_of([*inputs, *expected])
    checks.expect(made, "LiteRT", inputs, expected, steps)
    return made


def _read(request: Request) -> Any:
    content = request.path.read_bytes()
    if content[4:8] != b"TFL3":
        raise bad_model(f"{request.entry} is not a LiteRT model.")
    try:
        return schema.ModelT.InitFromPackedBuf(content)
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise bad_model(f"{request.entry} is damaged or cut short.") from error


def _signature(tensor: Any) -> list[int]:
    return [] if tensor.shapeSignature is None else list(tensor.shapeSignature)


def _write_static(model: Any) -> None:
    """Keras leaves the batch size open, which would give a VGF with no shapes to run at."""
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.shapeSignature = None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    _STATIC.write_bytes(builder.Output())


def _convert(entry: str) -> None:
    stage("Lowering to TOSA")
    try:
        programs.run("tosa-converter-for-tflite", _STATIC, "--text", "--emit-debug-info", "-o", _MLIR)
    except subprocess.CalledProcessError as error:
        _refuse_leftovers(entry, error.stderr.decode(errors="replace"))
        raise
    _refuse_leftovers(entry, _MLIR.read_text(errors="replace"))
    programs.convert_to_vgf(_MLIR)
    programs.run("model-converter", "--tosa-flatbuffer", "--input", _MLIR, "--output", TOSA)
    _MLIR.unlink()


def _refuse_leftovers(entry: str, text: str) -> None:
    if left := sorted(set(re.findall(r"""(?:= "?|')(tfl\.\w+)["' (](?!= )""", text))):
        message = f"{entry} has operators that cannot be lowered to TOSA: {', '.join(left)}."
        raise RefusalError("workload", "partial-delegation", f"{message} Replace or remove them.")


def _tensor(role: str, index: int, details: dict[str, Any]) -> Tensor:
    layout = "NHWC" if len(details["shape"]) == 4 else None
    tensor = Tensor(index, details["name"], index, f"{role}_{index}", layout)
    scale, zero_point = details["quantization"]
    if scale and np.dtype(details["dtype"]).kind != "f":
        tensor.scale, tensor.zero_point = float(scale), int(zero_point)
    return tensor


def _dequantised_step(model: Any, output: int) -> float | None:
    """The scale of the integers behind a float output, if there are any."""
    graph = model.subgraphs[0]
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        kind = max(code.builtinCode, code.deprecatedBuiltinCode)
        if kind == schema.BuiltinOperator.DEQUANTIZE and output in operator.outputs:
            parameters = graph.tensors[operator.inputs[0]].quantization
            return None if parameters is None or parameters.scale is None else float(parameters.scale[0])
    return None
