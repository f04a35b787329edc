"""Runs the onnx package's node tests through the translator: `onnx_node_tests.py FOLDER`.

Each test of a claimed operator is run at every opset from 7 at which that operator changed, and at the newest.
Its inputs after the first are constants, as in real files, and then once more its float inputs are not.
FOLDER/nodes.json gets each run's outcome. torch.export is slow, so only each operator's first run goes through it.
"""

import contextlib
import json
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from nxlab_export import onnx_file
from nxlab_export.failures import RefusalError
from nxlab_export.onnx_graph import Graph, held
from nxlab_export.onnx_node import UnsupportedError
from nxlab_export.onnx_operators import OPERATORS
from onnx.backend.test.case import node as definitions

CLAIMED = {*OPERATORS, "CastLike", "Upsample"}
NEWEST = onnx.defs.onnx_opset_version()
SWEPT = 500
TRACED = set()
CHANGES = {}
for schema in onnx.defs.get_all_schemas_with_history():
    CHANGES.setdefault(schema.name, {NEWEST}).add(max(schema.since_version, onnx_file.OLDEST_OPSET))


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def with_constants(case, is_live):
    model, feed = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    model.graph.ClearField("input")
    for at, (one, value) in enumerate(zip(case.model.graph.input, case.data_sets[0][0], strict=True)):
        if at == 0 or is_live(as_array(value)):
            model.graph.input.append(one)
            feed[one.name] = as_array(value)
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), one.name))
    model.ir_version = max(model.ir_version, 4)  # before it, each initialiser is an input too
    return model, feed


def at_opset(model, opset):
    """Yields the node as it stands, though it may then mean something else, and then as that opset writes it."""
    same = onnx.ModelProto.FromString(model.SerializeToString())
    same.opset_import[0].version = opset
    yield same
    # Older opsets have attributes where newer ones have inputs, and Resize had no roi.
    node, values = same.graph.node[0], {one.name: as_array(one) for one in same.graph.initializer}
    if not onnx.defs.has(node.op_type, opset):
        return
    old, new = (onnx.defs.get_schema(node.op_type, one) for one in (opset, onnx_file.opset_of(model)))
    given = {formal.name: name for formal, name in zip(new.inputs, node.input, strict=False) if name}
    for name in [name for name in given if name.removeprefix("constant_") in old.attributes]:
        if given[name] in values:
            value = values[given.pop(name)].tolist()
            node.attribute.append(onnx.helper.make_attribute(name.removeprefix("constant_"), value or [0]))
    if given.keys() <= {formal.name for formal in old.inputs}:
        node.input[:] = [given.get(formal.name, "") for formal in old.inputs]
        yield same
    # Last, as it is slow.
    with contextlib.suppress(
        RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError
    ):
        yield onnx.version_converter.convert_version(model, opset)


def on_runtime(model, feed):
    try:
        return onnx_file.session(model.SerializeToString()).run(None, feed)
    except Exception:
        return None


def agree(got, right):
    if got.shape != right.shape or got.dtype != right.dtype:
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got, right)
    return np.allclose(got, right, rtol=1e-3, atol=1e-3 if got.dtype == np.float16 else 1e-5, equal_nan=True)


def outcome(model, feed, rights):
    try:
        onnx_file.require_translatable(model, "m.onnx")
        module = Graph(model, list(feed.values()), "m.onnx")
        inputs = tuple(map(torch.from_numpy, module.held_inputs(list(feed.values()))))
        if (kind := model.graph.node[-1].op_type) not in TRACED:
            TRACED.add(kind)
            module = torch.export.export(module, inputs).module()
        results = module(*inputs)
    except RefusalError as error:
        # A refusal that only passes on another library's exception names no attribute.
        is_named = isinstance(error.__cause__, UnsupportedError | None)
        return "refused" if is_named else "crashed", str(error)
    except Exception:
        return "crashed", traceback.format_exc()[-600:]
    for got, right in zip((one.numpy() for one in results), rights, strict=True):
        if not agree(got, held(right, got.dtype)):
            return (
                "wrong",
                f"{got.dtype} {got.shape} {got.ravel()[:8]}, not {right.dtype} {right.shape} {right.ravel()[:8]}",
            )
    return "right", ""


def runs(case):
    kind, own = case.model.graph.node[0].op_type, onnx_file.opset_of(case.model)
    try:
        onnx_file.require_translatable(case.model, "m.onnx")
    except RefusalError as error:
        if own >= onnx_file.OLDEST_OPSET:
            yield {"opset": own, "outcome": "unusual", "detail": str(error)}
            return
    model, feed = with_constants(case, lambda _: False)
    specified = [as_array(one) for one in case.data_sets[0][1]]
    for opset in sorted(CHANGES[kind] | {max(own, onnx_file.OLDEST_OPSET)}):
        if onnx.defs.has(kind, opset) and onnx.defs.get_schema(kind, opset).deprecated:
            continue
        for variant in [model] if opset == own else at_opset(model, opset):
            if (rights := on_runtime(variant, feed)) is not None:
                # An export is held to ONNX Runtime, so that decides where it departs from the specification.
                is_specified = all(map(agree, rights, specified))
                verdict, detail = outcome(variant, feed, specified if is_specified else rights)
                yield {
                    "opset": opset,
                    "outcome": verdict,
                    "detail": detail,
                    "is_own": opset == own,
                    "is_specified": is_specified,
                }
                break
    live, fed = with_constants(case, lambda value: value.dtype.kind == "f")
    if len(fed) > 1 and (rights := on_runtime(live, fed)) is not None and own >= onnx_file.OLDEST_OPSET:
        verdict, detail = outcome(live, fed, rights)
        yield {"opset": own, "outcome": verdict, "detail": detail, "is_live": True}


def swept(number):
    """Draws settings of the operators that have more of them than ONNX's tests combine."""
    random = np.random.default_rng(number)

    def pick(*options):
        return options[random.integers(len(options))]

    def some(low, high, count=2):
        return random.integers(low, high + 1, count).tolist()

    kind = pick(
        "Resize", "Resize", "ConvTranspose", "Conv", "MaxPool", "AveragePool", "Pad", "Slice", "ScatterND"
    )
    shape, constants, settings = [1, 2, *some(4, 9)], [], {}
    if kind == "Resize":
        scales = np.float32(pick([1, 1, 2, 2], [1, 3, 3, 1], [1, 1, *random.uniform(0.3, 3, 2)]))
        constants = pick([None, scales], [None, None, np.int64(scales * shape)])
        settings = {
            "mode": pick("nearest", "linear", "cubic"),
            "nearest_mode": pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
            "coordinate_transformation_mode": pick(
                "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"
            ),
        }
    elif kind == "Pad":
        constants, settings = (
            [np.int64(some(0, 1, 8)) * [0, 1, 3, 2, 0, 1, 2, 3]],
            {"mode": pick("constant", "edge", "reflect", "wrap")},
        )
    elif kind == "Slice":
        constants = list(np.int64([some(-11, 11), some(-11, 11), [3, -2], [pick(-2, -1, 1, 3), pick(-1, 1)]]))
    elif kind == "ScatterND":
        places = np.stack(np.indices(shape), -1)[:, pick(0, 1) :, 1 : pick(3, 9) : pick(1, 2), pick(0, 2) :]
        constants = [places, random.normal(size=places.shape[:-1]).astype(np.float32)]
    else:
        kernel = some(2, 4)
        settings = {"kernel_shape": kernel, "strides": some(1, 3)}
        padded = {
            "pads": [int(random.integers(size)) for size in kernel * 2],
            "dilations": pick([1, 1], some(1, 2)),
        }
        settings |= pick(padded, padded, {"auto_pad": pick("SAME_UPPER", "SAME_LOWER", "VALID")})
        if "Conv" in kind:
            constants = [random.normal(size=size).astype(np.float32) for size in ([2, 2, *kernel], 2)]
        elif "pads" in settings:
            settings["ceil_mode"] = pick(0, 1)
        if kind == "AveragePool":
            settings["count_include_pad"] = pick(0, 1)
        if kind == "ConvTranspose":
            settings["output_padding"] = [int(random.integers(stride)) for stride in settings["strides"]]
    names = ["" if one is None else f"c{at}" for at, one in enumerate(constants)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, ["x", *names], ["y"], **settings)],
        "g",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(one, name) for one, name in zip(constants, names, strict=True) if name],
    )
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 19)])
    feed = {"x": random.normal(size=shape).astype(np.float32)}
    # Where a window holds only padding or is larger than the input, ONNX says nothing.
    if (rights := on_runtime(model, feed)) and rights[0].size and np.abs(rights[0]).max() < 1e30:
        verdict, detail = outcome(model, feed, rights)
        yield {"test": f"{number} {kind} {shape} {settings}", "outcome": verdict, "detail": detail}


warnings.simplefilter("ignore")
torch.set_num_threads(1)
torch.set_grad_enabled(False)
found = [
    {"test": case.name, "operator": case.model.graph.node[0].op_type, **run}
    for case in definitions.collect_testcases(None)
    if "_expanded" not in case.name and case.model.graph.node[0].op_type in CLAIMED
    for run in runs(case)
]
drawn = [run for number in range(SWEPT) for run in swept(number)]
Path(sys.argv[1], "nodes.json").write_text(
    json.dumps({"claimed": sorted(CLAIMED), "runs": found, "swept": drawn})
)
