"""Reads a graph's operators from its SPIR-V and gives each an invented cost.

The cost grows with the work (multiply-accumulates, elements) and depends on nothing else. It models no GPU.
As on NX, which runs integer graphs, a float operator is in no chain.
"""

import hashlib
import json
import math
import struct
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from virtual_device.app import cache

_VGF_DUMP = "/opt/runner/vgf_lib/binaries/bin/vgf_dump"
_DUMP_DEADLINE_S = 120
_OP_STRING, _OP_IMPORT, _OP_EXT_INST, _OP_CONSTANT, _OP_COMPOSITE = 7, 11, 12, 43, 44
_OP_TYPE_TENSOR, _OP_GRAPH_CONSTANT, _OP_GRAPH_INPUT = 4163, 4181, 4184
_OP_TYPE_FLOAT, _OP_NULL, _OP_EXTRACT = 22, 46, 81
_DEBUG_OPERATION = 2
_SHADER_SLOWDOWN = 4  # of an operator that NX does not run
_TYPED = {_OP_COMPOSITE, _OP_NULL, _OP_EXTRACT, _OP_GRAPH_CONSTANT, _OP_GRAPH_INPUT, _OP_EXT_INST}
_MACS_PER_CYCLE, _ELEMENTS_PER_CYCLE, _SET_UP_CYCLES = 256, 16, 200
# In the order of their numbers in the TOSA instruction set.
_OPERATORS = """ArgMax AvgPool Conv2D Conv3D DepthwiseConv2D FFT2D MatMul MaxPool RFFT2D TransposeConv2D Clamp
Erf Sigmoid Tanh Add ArithmeticRightShift BitwiseAnd BitwiseOr BitwiseXor IntDiv LogicalAnd LogicalLeftShift
LogicalRightShift LogicalOr LogicalXor Maximum Minimum Mul Pow Sub Table Abs BitwiseNot Ceil Clz Cos Exp Floor
Log LogicalNot Negate Reciprocal Rsqrt Sin Select Equal Greater GreaterEqual ReduceAll ReduceAny ReduceMax
ReduceMin ReduceProduct ReduceSum Concat Pad Reshape Reverse Slice Tile Transpose Gather Scatter Resize Cast
Rescale""".split()  # noqa: SIM905
_FUSED = {"Cast", "Clamp", "Rescale", "Reshape", "Table"}  # these join the chain before them


@dataclass(frozen=True)
class Operator:
    id: int
    kind: str
    label: str
    cycles: int
    is_float: bool
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    spirv: bytes
    entry_point: str
    operators: list[Operator]
    falls_back: bool = (
        False  # the driver puts the last integer operator that leads a chain on the shader cores
    )

    @cached_property
    def chains(self) -> list[list[Operator]]:
        on_nx = [operator for operator in self.operators if not operator.is_float]
        if all(operator.kind == "Reshape" for operator in on_nx):
            return []
        if self.falls_back:
            working = [operator for operator in on_nx if operator.kind != "Reshape"]
            on_nx.remove(max(reversed(working), key=lambda operator: operator.kind not in _FUSED))
        chains: list[list[Operator]] = []
        for operator in on_nx:
            if chains and operator.kind in _FUSED and chains[-1][-1].id in operator.inputs:
                chains[-1].append(operator)
            else:
                chains.append([operator])
        return chains

    @property
    def cost(self) -> int:
        """In NX cycles' worth of time, wherever each operator runs."""
        on_nx = sum(operator.cycles for chain in self.chains for operator in chain)
        return on_nx + _SHADER_SLOWDOWN * (sum(operator.cycles for operator in self.operators) - on_nx)


def read(path: Path, input_shape: list[int]) -> list[Graph]:
    """The graph segments of a VGF, or a bare SPIR-V graph. `input_shape` sizes what is dynamic."""
    content = path.read_bytes()
    if not content.startswith(b"VGF1"):
        return [Graph(content, "main", _operators(content, input_shape))]
    folder = cache.folder(hashlib.sha256(content).hexdigest(), lambda draft: _unpack(path, draft))
    modules = [
        ((folder / name).read_bytes(), entry) for name, entry in json.loads((folder / "index").read_text())
    ]
    return [Graph(spirv, entry, _operators(spirv, input_shape)) for spirv, entry in modules]


def _unpack(vgf: Path, folder: Path) -> None:
    def dump(*arguments: str) -> bytes:
        return subprocess.check_output([_VGF_DUMP, "-i", vgf, *arguments], timeout=_DUMP_DEADLINE_S)

    description, index = json.loads(dump()), []
    for segment in description["model_sequence"]["segments"]:
        if segment["type"] == "GRAPH":
            module = str(segment["module_index"])
            dump("--dump-spirv", module, "-o", str(folder / module))
            index.append((module, description["modules"][int(module)]["entry_point"]))
    (folder / "index").write_text(json.dumps(index))


def _instructions(spirv: bytes) -> Iterator[tuple[int, list[int]]]:
    words, at = memoryview(spirv).cast("I"), 5
    while at < len(words) and (count := words[at] >> 16):
        yield words[at] & 0xFFFF, words[at + 1 : at + count].tolist()
        at += count


def _text(words: list[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def _operators(spirv: bytes, input_shape: list[int]) -> list[Operator]:
    texts: dict[int, str] = {}
    numbers: dict[int, int] = {}
    lists: dict[int, list[int]] = {}
    shapes: dict[int, list[int]] = {}  # of types and of values, where they are static
    names: dict[int, str] = {}
    found: list[tuple[int, str, list[int]]] = []
    floats: set[int] = set()  # types and values
    for opcode, words in _instructions(spirv):
        if opcode == _OP_TYPE_FLOAT or (opcode == _OP_TYPE_TENSOR and words[1] in floats):
            floats.add(words[0])
        elif opcode in _TYPED and words[0] in floats:
            floats.add(words[1])
        if opcode in (_OP_STRING, _OP_IMPORT):
            texts[words[0]] = _text(words[1:])
        elif opcode == _OP_CONSTANT:
            numbers[words[1]] = words[2]
        elif opcode == _OP_TYPE_TENSOR and len(words) > 3 and all(lists.get(words[3], [0])):
            shapes[words[0]] = lists[words[3]]
        elif opcode in (_OP_COMPOSITE, _OP_GRAPH_CONSTANT, _OP_GRAPH_INPUT, _OP_EXT_INST):
            if words[0] in shapes:
                shapes[words[1]] = shapes[words[0]]
            if opcode == _OP_COMPOSITE:
                lists[words[1]] = [numbers.get(word, 0) for word in words[2:]]
            elif opcode == _OP_EXT_INST and texts[words[2]].startswith("TOSA."):
                kind = _OPERATORS[words[3]] if words[3] < len(_OPERATORS) else f"Op{words[3]}"
                found.append((words[1], kind, words[4:]))
            elif (
                opcode == _OP_EXT_INST
                and ".Graph.DebugInfo" in texts[words[2]]
                and words[3] == _DEBUG_OPERATION
            ):
                names |= dict.fromkeys(words[6:], texts.get(words[5], ""))

    uses = Counter(names.values())
    operators = []
    for result, kind, operands in found:
        name = names.get(result, "")
        cycles = _cycles(kind, shapes.get(result), [shapes.get(word) for word in operands], input_shape)
        label, is_float = (
            _label(result, kind, name, uses[name] == 1),
            not floats.isdisjoint([result, *operands]),
        )
        operators.append(Operator(result, kind, label, cycles, is_float, tuple(operands)))
    return operators


def _label(result: int, kind: str, name: str, unique: bool) -> str:
    """MLIA finds an operator by its whole debug name, or by the id at the end of any other label."""
    if name and name.isprintable() and name == name.strip():
        if unique:
            return name
        if ";" not in name:
            return f"{name}_spirv_id_{result}"
    return f"TOSA{kind.upper()}_spirv_id_{result}"


def _cycles(kind: str, shape: list[int] | None, operands: list[list[int] | None], fallback: list[int]) -> int:
    macs_each = 0
    # From the end, a convolution's operands are two zero points, the bias and the weights.
    if "Conv" in kind and (weights := operands[-4]):
        channels = weights[2] * weights[3] if kind == "DepthwiseConv2D" else weights[0]
        shape, macs_each = shape or [*fallback[:-1], channels], math.prod(weights) // channels
    elif kind == "MatMul":
        macs_each = (operands[-4] or fallback)[-1]
    elements = math.prod(shape or fallback)
    return _SET_UP_CYCLES + elements // _ELEMENTS_PER_CYCLE + elements * macs_each // _MACS_PER_CYCLE
