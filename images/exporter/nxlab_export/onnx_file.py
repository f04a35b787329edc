"""Reads an .onnx into the form that the translator takes, and runs models on ONNX Runtime."""

import copy
import graphlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import onnx.version_converter
import onnxruntime

from nxlab_export.failures import RefusalError, bad_model, users_fault

OLDEST_OPSET = 7  # as in ONNX Runtime
_TRANSLATED_OPSET = 13  # Later ones differ from it only in ways that the translator reads.
_NUMBERS = ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "BOOL")
ORDINARY_TYPES = {onnx.TensorProto.DataType.Value(name) for name in _NUMBERS}
_TYPE_ATTRIBUTES = ("to", "output_dtype", "dtype")


def read(path: Path, entry: str) -> Any:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # protobuf's own
        raise bad_model(f"{entry} is damaged, cut short or not an ONNX model.") from error
    if not model.graph.node:
        raise bad_model(f"{entry} is not an ONNX model: it has no operators.")
    for stored in (stored for tensor in model.graph.initializer for stored in tensor.external_data):
        if stored.key == "location" and not (path.parent / stored.value).is_file():
            raise bad_model(f"{entry} keeps its weights in {stored.value}. Put that file beside it.")
    with users_fault(f"{entry} cannot be loaded"):
        onnx.load_external_data_for_model(model, str(path.parent))
        _sort(model.graph)
        return onnx.inliner.inline_local_functions(model) if model.functions else model


def reads(node: Any) -> Iterator[str]:
    """Names a node's inputs, and all that its branches read."""
    yield from filter(None, node.input)
    for inner in (inner for one in node.attribute for inner in one.g.node):
        yield from reads(inner)


def opset_of(model: Any) -> int:
    """Gives 0 for a file from before there were opsets."""
    return max((one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), default=0)


def require_translatable(model: Any, entry: str) -> None:
    """Refuses an opset or a type that nothing further on could take."""
    if (opset := opset_of(model)) < OLDEST_OPSET:
        has = f"opset {opset}" if opset else "no opset"
        raise bad_model(f"{entry} has {has}. Export it again with opset {OLDEST_OPSET} or later.")
    for one in (*model.graph.input, *model.graph.output):
        if (kind := one.type.WhichOneof("value")) not in (None, "tensor_type"):
            raise _unusual(f"{one.name} in {entry} is of the type {kind.removesuffix('_type')}")
    for name, number in _types(model.graph):
        if number and number not in ORDINARY_TYPES:
            is_named = number in onnx.TensorProto.DataType.values()
            kind = onnx.TensorProto.DataType.Name(number).lower() if is_named else f"number {number}"
            raise _unusual(f"{name} in {entry} is of the type {kind}")


def upgraded(model: Any, entry: str) -> Any:
    """Brings an old opset up with ONNX's own converter."""
    if (opset := opset_of(model)) >= _TRANSLATED_OPSET:
        return model
    with users_fault(f"ONNX's converter cannot bring {entry} from opset {opset} to {_TRANSLATED_OPSET}"):
        converted = onnx.version_converter.convert_version(model, _TRANSLATED_OPSET)
    if opset < 11:
        # The converter gives an old resize the new defaults, which sample other pixels, and drops its name.
        old, new = (
            [node for node in one.graph.node if node.op_type in ("Resize", "Upsample")]
            for one in (model, converted)
        )
        meant = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        for before, node in zip(old, new, strict=True):
            node.name = before.name or before.output[0]
            kept = [one for one in node.attribute if one.name not in meant]
            node.ClearField("attribute")
            node.attribute.extend([*kept, *(onnx.helper.make_attribute(*pair) for pair in meant.items())])
    return converted


def session(model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    # Its fused kernels round in ways of their own.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # its exceptions say what it would log
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _sort(graph: Any) -> None:
    """Puts each node after those that it reads. Graph editors break that rule, and ONNX Runtime lets them."""
    nodes = list(graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    sources = {at: [makers[name] for name in reads(node) if name in makers] for at, node in enumerate(nodes)}
    if any(source > at for at, own in sources.items() for source in own):
        ordered = [copy.deepcopy(nodes[at]) for at in graphlib.TopologicalSorter(sources).static_order()]
        graph.ClearField("node")
        graph.node.extend(ordered)


def _types(graph: Any) -> Iterator[tuple[str, int]]:
    for one in (*graph.input, *graph.output):
        yield one.name, one.type.tensor_type.elem_type
    for one in graph.initializer:
        yield one.name, one.data_type
    for node in graph.node:
        for one in node.attribute:
            label = f"The result of {node.op_type} at {node.name or ', '.join(node.output)}"
            yield label, one.i if one.name in _TYPE_ATTRIBUTES else one.t.data_type
            yield from _types(one.g)


def _unusual(what: str) -> RefusalError:
    cure = "Export it with tensors of float32, float16, bool, or signed integers of 8 bits or more."
    return RefusalError("workload", "unsupported-type", f"{what}, which nxlab cannot lower. {cure}")
