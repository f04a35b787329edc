"""Writes a plan as a float .tflite, with the operators that TensorFlow's converter gives for each block."""

import contextlib
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from generated.plans import Array, Plan, Shape, is_fit, on_levels, samples_of
from generated.tflite_blocks import Draw, Step, Value

_MOST_DRAWS = 200


@dataclass
class Graph:
    """Runs each operator as it is added, which gives the shape of its result."""

    takes: list[Value]
    gives: list[Value]
    steps: list[Step]

    def apply(self, code: str, inputs: list[Any], options: str = "", **fields: Any) -> Value:
        values = [one if isinstance(one, Value) else _constant(one) for one in inputs]
        made = Value(f"{code.lower()}_{len(self.steps)}", np.zeros(1, "f4"))
        step = Step(code, values, made, options, fields)
        made.array = _alone(step, {one: one.array for one in values})
        self.steps.append(step)
        return made


class LiteRtNetwork:
    entry = "model.tflite"

    def __init__(self, plan: Plan, folder: Path) -> None:
        n, c, h, w = plan.shape
        x = Value("x", samples_of([plan.shape if plan.is_turned else (n, h, w, c)])[0][0])
        graph = Graph([x], [], [])
        x = graph.apply("TRANSPOSE", [x, [0, 2, 3, 1]]) if plan.is_turned else x
        self.shapes: list[Shape] = []
        for block in plan.blocks:
            self.shapes.append(tuple(x.array.transpose(0, 3, 1, 2).shape))
            chance = random.Random(block.seed)
            for _ in range(_MOST_DRAWS):
                trial = Graph(list(graph.takes), list(graph.gives), list(graph.steps))
                with contextlib.suppress(RuntimeError, ValueError):
                    if is_fit((made := getattr(Draw(trial, chance, x), block.family)()).array):
                        graph, x = trial, made
                        break
            else:
                raise LookupError(f"No {block.family} fits {self.shapes[-1]}.")
        graph.gives.insert(0, graph.apply("TRANSPOSE", [x, [0, 3, 1, 2]]) if plan.is_turned else x)
        self._graph, self._content = graph, _packed(graph)
        self.inputs = [one.array.shape for one in graph.takes]
        self.listing = "".join(
            f"{step.made.name} = {step.code}({', '.join(map(_shown, step.inputs))}) {step.fields or ''}\n"
            for step in graph.steps
        )
        (folder / self.entry).write_bytes(self._content)

    def outputs(self, inputs: list[Array]) -> list[Array]:
        return _run(self._content, inputs)

    def rounded(self, inputs: list[Array], levels: int) -> list[Array]:
        known = {one: on_levels(array, levels) for one, array in zip(self._graph.takes, inputs, strict=True)}
        for step in self._graph.steps:
            for one in (one for one in step.inputs if not one.name):
                width = 255 if one.array.ndim > 1 else levels
                known[one] = on_levels(one.array, width) if one.array.dtype.kind == "f" else one.array
            known[step.made] = on_levels(_alone(step, known), levels)
        return [known[one] for one in self._graph.gives]


def _constant(values: Any) -> Value:
    array = np.asarray(values)
    return Value("", array.astype("f4" if array.dtype.kind == "f" else "i4"))


def _shown(value: Value) -> str:
    is_short = not value.name and value.array.dtype.kind == "i"
    return str(value.array.tolist()) if is_short else f"{value.name or 'weights'}{list(value.array.shape)}"


def _alone(step: Step, known: dict[Value, Array]) -> Array:
    takes = [one for one in dict.fromkeys(step.inputs) if one.array.dtype.kind == "f"]
    return _run(_packed(Graph(takes, [step.made], [step])), [known[one] for one in takes])[0]


def _run(content: bytes, inputs: list[Array]) -> list[Array]:
    runtime = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    runtime.allocate_tensors()
    for details, array in zip(runtime.get_input_details(), inputs, strict=True):
        runtime.set_tensor(details["index"], array)
    runtime.invoke()
    return [runtime.get_tensor(details["index"]) for details in runtime.get_output_details()]


def _packed(source: Graph) -> bytes:
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.name, graph.tensors, graph.operators = "main", [], []
    values = dict.fromkeys(
        [*source.takes, *(one for step in source.steps for one in (*step.inputs, step.made))]
    )
    index = {value: at for at, value in enumerate(values)}
    for value, at in index.items():
        tensor = schema.TensorT()
        tensor.name, tensor.shape = value.name or f"constant_{at}", list(value.array.shape)
        tensor.type = schema.TensorType.FLOAT32 if value.array.dtype.kind == "f" else schema.TensorType.INT32
        tensor.buffer, tensor.hasRank = len(model.buffers), True
        model.buffers.append(schema.BufferT())
        if not value.name and value not in source.takes:
            model.buffers[-1].data = np.frombuffer(value.array.tobytes(), np.uint8)
        graph.tensors.append(tensor)
    graph.inputs, graph.outputs = ([index[one] for one in ends] for ends in (source.takes, source.gives))
    for step in source.steps:
        operator, entry, code = (
            schema.OperatorT(),
            schema.OperatorCodeT(),
            getattr(schema.BuiltinOperator, step.code),
        )
        entry.builtinCode, entry.deprecatedBuiltinCode, entry.version = code, min(code, 127), 1
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs, operator.outputs = [index[one] for one in step.inputs], [index[step.made]]
        if step.options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{step.options}Options")
            operator.builtinOptions = getattr(schema, f"{step.options}OptionsT")()
            for name, setting in step.fields.items():
                getattr(operator.builtinOptions, name)  # a misspelt setting would be dropped in silence
                setattr(operator.builtinOptions, name, setting)
        model.operatorCodes.append(entry)
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
