"""Reads a .tflite, and rewrites it as the static float or integer graph that TOSA can hold."""

import copy
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nxlab_export.answer import Array, Made, Request
from nxlab_export.failures import RefusalError, bad_model, users_fault

Op, Type = schema.BuiltinOperator, schema.TensorType
_NAMES = {number: name for name, number in vars(Op).items() if name.isupper()}
_WEIGHTED = {Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED, Op.TRANSPOSE_CONV, Op.BATCH_MATMUL}
_WEIGHTED |= {Op.EMBEDDING_LOOKUP}
_MOVING = {Op.RESHAPE, Op.TRANSPOSE, Op.SQUEEZE, Op.EXPAND_DIMS, Op.QUANTIZE, Op.DEQUANTIZE}


class FloatRuntime:
    """Runs a float model on one sample after another. The first fixes its open dimensions."""

    def __init__(self, path: Path) -> None:
        self._runtime = Interpreter(model_content=path.read_bytes())
        self._takes: list[Any] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        runtime = self._runtime
        if not self._takes:
            for details, values in zip(runtime.get_input_details(), inputs, strict=True):
                if -1 in details["shape_signature"]:
                    runtime.resize_tensor_input(details["index"], values.shape)
            runtime.allocate_tensors()
            self._takes = runtime.get_input_details()
        for details, values in zip(self._takes, inputs, strict=True):
            runtime.set_tensor(details["index"], values.astype(details["dtype"]).reshape(details["shape"]))
        runtime.invoke()
        return [runtime.get_tensor(details["index"]) for details in runtime.get_output_details()]


def read(request: Request) -> Any:
    content = request.path.read_bytes()
    if content[4:8] != b"TFL3":
        raise bad_model(f"{request.entry} is not a LiteRT model.")
    try:
        model = schema.ModelT.InitFromPackedBuf(content)
        for buffer in model.buffers:  # a large model keeps its weights after the flatbuffer
            if buffer.offset > 1:
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        _refuse_unfit(model, request.entry)
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise bad_model(f"{request.entry} is damaged or cut short.") from error
    return model


def write(model: Any, path: Path) -> None:
    path.write_bytes(_packed(model))


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def name_of(tensor: Any) -> str:
    return str((tensor.name or b"").decode(errors="replace"))


def kind_of(model: Any, operator: Any) -> int:
    code = model.operatorCodes[operator.opcodeIndex]
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def dims_of(tensor: Any) -> list[int | str]:
    dims = (
        tensor.shape
        if tensor.shapeSignature is None or not len(tensor.shapeSignature)
        else tensor.shapeSignature
    )
    return ["?" if dim < 0 else int(dim) for dim in (() if dims is None else dims)]


def dtype_of(tensor: Any) -> str:
    name = next(
        name.lower() for name, number in vars(Type).items() if name.isupper() and number == tensor.type
    )
    if name not in np.sctypeDict or np.dtype(name).kind not in "biuf":
        raise bad_model(
            f"The input {name_of(tensor)} is {name}, which a VGF cannot take. Give the model numbers."
        )
    return str(name)


def quantised_to(model: Any) -> str | None:
    """The precision of its widest quantised activation, if it has any."""
    types = {
        tensor.type
        for tensor in model.subgraphs[0].tensors
        if model.buffers[tensor.buffer].data is None
        and getattr(tensor.quantization, "scale", None) is not None
    }
    return "int16" if Type.INT16 in types else "int8" if types & {Type.INT8, Type.UINT8} else None


def names_of(model: Any) -> tuple[list[str], list[str]]:
    """Of its inputs and its outputs."""
    graph = model.subgraphs[0]
    takes, gives = (
        [name_of(graph.tensors[index]) for index in ends] for ends in (graph.inputs, graph.outputs)
    )
    return takes, gives


def is_scaled(tensor: Any) -> bool:
    return tensor.type != Type.FLOAT32 and getattr(tensor.quantization, "scale", None) is not None


def kind_name(model: Any, operator: Any) -> str:
    return str(_NAMES.get(kind_of(model, operator), ""))


def operator_of(
    model: Any, code: int, inputs: Sequence[int], out: int, options: str = "", **fields: Any
) -> Any:
    """Makes an operator that is yet to be put in a graph. `options` is such as `Reducer`, for ReducerOptions."""
    operator, entry = schema.OperatorT(), schema.OperatorCodeT()
    entry.builtinCode, entry.deprecatedBuiltinCode = code, min(code, Op.PLACEHOLDER_FOR_GREATER_OP_CODES)
    operator.opcodeIndex, operator.inputs, operator.outputs = len(model.operatorCodes), list(inputs), [out]
    model.operatorCodes.append(entry)
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
    return operator


def fill(model: Any, tensor: Any, values: Array) -> None:
    tensor.buffer = len(model.buffers)
    model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))


def drop_unused_codes(model: Any) -> None:
    """The calibrator refuses a model that lists an operator which it lacks, even one that is no longer used."""
    operators = [operator for graph in model.subgraphs for operator in graph.operators]
    used = sorted({operator.opcodeIndex for operator in operators})
    model.operatorCodes = [model.operatorCodes[index] for index in used]
    for operator in operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)


def origin_of(model: Any, tensor: int) -> tuple[str | None, str | None]:
    """Names the operator that computes a tensor, and gives its place again if it is a concatenation."""
    graph = model.subgraphs[0]
    for operator in reversed(graph.operators or ()):
        if tensor in operator.outputs and (kind := kind_of(model, operator)) in _MOVING:
            tensor = operator.inputs[0]
        elif tensor in operator.outputs:
            joined = name_of(graph.tensors[tensor]) if kind in (Op.CONCATENATION, Op.PACK) else None
            return described(model, operator, tensor), joined
    return None, None


def described(model: Any, operator: Any, output: int) -> str:
    return f"{kind_name(model, operator)} at {name_of(model.subgraphs[0].tensors[output])}"


def densify(model: Any, entry: str) -> None:
    """Stores sparse weights whole, as TOSA has no other kind. LiteRT's own operator unpacks them."""
    for graph in model.subgraphs:
        for tensor in (one for one in graph.tensors if one.sparsity):
            sparse, dense = copy.copy(tensor), copy.copy(tensor)
            sparse.buffer, dense.buffer, dense.sparsity = 1, 0, None
            alone = schema.ModelT(
                version=3, operatorCodes=[], buffers=[schema.BufferT(), model.buffers[tensor.buffer]]
            )
            unpack = operator_of(alone, Op.DENSIFY, [0], 1)
            alone.subgraphs = [
                schema.SubGraphT(tensors=[sparse, dense], inputs=[], outputs=[1], operators=[unpack])
            ]
            with users_fault(f"LiteRT cannot unpack the sparse weights {name_of(tensor)} of {entry}"):
                runtime = Interpreter(
                    None, _packed(alone), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
                )
                runtime.allocate_tensors()
                runtime.invoke()
                fill(model, tensor, runtime.get_tensor(1))
            tensor.sparsity = None
        for operator in [one for one in graph.operators or () if kind_of(model, one) == Op.DENSIFY]:
            graph.tensors[operator.outputs[0]].buffer = graph.tensors[operator.inputs[0]].buffer
            graph.operators.remove(operator)


def dequantise_weights(model: Any, entry: str, made: Made) -> None:
    """For dynamic-range quantisation LiteRT rounds each input as it runs, but TOSA computes in float."""
    changed = False
    for graph in model.subgraphs:
        graph.operators = [one for one in graph.operators or () if not _widen(model, graph, one)]
        for operator in graph.operators:
            if (
                kind_of(model, operator) in _WEIGHTED
                and graph.tensors[operator.outputs[0]].type == Type.FLOAT32
            ):
                for tensor in (graph.tensors[index] for index in operator.inputs if index >= 0):
                    changed |= _dequantise(model, tensor)
    drop_unused_codes(model)
    if changed:
        made.warn(
            "dynamic-range",
            f"{entry} has int8 weights but float activations, so it is taken as a float model.",
        )


def _widen(model: Any, graph: Any, operator: Any) -> bool:
    """Makes a float model's float16 or integer weights plain float32 ones, as LiteRT's calibrator crashes on them."""
    if kind_of(model, operator) != Op.DEQUANTIZE:
        return False
    halves, singles = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
    if (data := model.buffers[halves.buffer].data) is None or halves.type == Type.INT4:
        return False
    values = np.asarray(data, np.uint8).view(dtype_of(halves)).reshape(halves.shape)
    if halves.type != Type.FLOAT16:
        if quantised_to(model) or not is_scaled(halves):
            return False
        scaling = halves.quantization
        along = [-1 if axis == scaling.quantizedDimension else 1 for axis in range(values.ndim)]
        scale, zero_point = (np.reshape(one, along) for one in (scaling.scale, scaling.zeroPoint))
        values = (values - zero_point) * scale
    _hold(model, singles, values)
    return True


def _hold(model: Any, tensor: Any, real: Array) -> None:
    tensor.type, tensor.quantization = Type.FLOAT32, None
    fill(model, tensor, real.astype("<f4"))


def _dequantise(model: Any, tensor: Any) -> bool:
    scaling, data = tensor.quantization, model.buffers[tensor.buffer].data
    if tensor.type not in (Type.INT8, Type.UINT8) or data is None or scaling is None or scaling.scale is None:
        return False
    # Old converters wrote signed weights as UINT8, and LiteRT reads them as signed.
    integers = np.asarray(data, np.uint8).view(np.int8).reshape(tensor.shape)
    along = [-1 if axis == scaling.quantizedDimension else 1 for axis in range(integers.ndim)]
    _hold(model, tensor, integers * np.reshape(scaling.scale, along).astype(np.float32))
    return True


def _refuse_unfit(model: Any, entry: str) -> None:
    custom: dict[str, str] = {}
    state = []
    for graph in model.subgraphs:
        state += [name_of(tensor) for tensor in graph.tensors if tensor.isVariable]
        for operator in graph.operators or ():
            where = name_of(graph.tensors[operator.outputs[0]]) if len(operator.outputs) else ""
            if kind_of(model, operator) == Op.CUSTOM:
                name = (model.operatorCodes[operator.opcodeIndex].customCode or b"").decode(errors="replace")
                custom.setdefault(name, where)
            elif kind_of(model, operator) == Op.VAR_HANDLE:
                shared = getattr(operator.builtinOptions, "sharedName", None)
                state.append(shared.decode(errors="replace") if shared else where)
    if custom:
        named = ", ".join(f"{name} at {where}" for name, where in list(custom.items())[:12])
        message = (
            f"{entry} has custom operators, which cannot be lowered to TOSA: {named}. Convert the model with"
            " built-in operators alone, and do their work outside it."
        )
        raise RefusalError("workload", "partial-delegation", message)
    if state:
        message = (
            f"{entry} keeps state between runs, in the variable {', '.join(list(dict.fromkeys(state))[:12])},"
            " which a VGF cannot. Make the state an input and an output of the model, and unroll any LSTM."
        )
        raise RefusalError("workload", "unsupported-boundary", message)
