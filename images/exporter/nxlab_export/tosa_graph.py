"""Reads a TOSA flatbuffer's inputs and outputs, and runs it on the TOSA reference model."""

import math
import pickle
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nxlab_export.answer import Array

_DTYPES = {
    "BOOL": "bool",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "FP16": "float16",
    "FP32": "float32",
}
_ROUNDED = ("int8", "int16", "float16", "float32")
_OUTPUTS_FIELD = 12  # of a basic block, in TOSA's schema


class ReferenceFailedError(Exception):
    pass


@dataclass(frozen=True)
class Slot:
    name: str
    shape: tuple[int, ...] | None  # None where it is dynamic
    tosa_type: str

    @property
    def dtype(self) -> str | None:
        return _DTYPES.get(self.tosa_type)


def boundary(path: Path) -> tuple[list[Slot], list[Slot]]:
    block = _block(path.read_bytes())
    slots = _slots(block)
    return (
        [slots[block.Inputs(index)] for index in range(block.InputsLength())],
        [slots[block.Outputs(index)] for index in range(block.OutputsLength())],
    )


def values_in(path: Path) -> int:
    return sum(math.prod(slot.shape or ()) for slot in _slots(_block(path.read_bytes())).values())


def every_tensor(path: Path, inputs: list[Array]) -> list[Array]:
    """Returns the inputs and all that the operators compute, from a copy of the graph in which all are outputs."""
    from tosa.Op import Op

    content = bytearray(path.read_bytes())
    block = _block(bytes(content))
    slots, operators = _slots(block), map(block.Operators, range(block.OperatorsLength()))
    made = [one.Outputs(at) for one in operators if one.Op() != Op.CONST for at in range(one.OutputsLength())]
    names = [name for name in made if name in slots and slots[name].dtype in _ROUNDED]
    # A flatbuffer's offsets point forward, so a new list and its names can follow the end of the old one.
    content += bytes(-len(content) % 4)
    field, vector = block._tab.Pos + block._tab.Offset(_OUTPUTS_FIELD), len(content)
    struct.pack_into("<I", content, field, vector - field)
    content += struct.pack("<I", len(names)) + bytes(4 * len(names))
    for index, name in enumerate(names, 1):
        struct.pack_into("<I", content, vector + 4 * index, len(content) - vector - 4 * index)
        content += struct.pack("<I", len(name)) + name + bytes(4 - len(name) % 4)
    with tempfile.NamedTemporaryFile() as copy:
        Path(copy.name).write_bytes(content)
        like = [np.empty(slots[name].shape or (), slots[name].dtype) for name in names]
        return [*inputs, *run_reference(Path(copy.name), inputs, like)]


def _block(content: bytes) -> Any:
    from tosa.TosaGraph import TosaGraph

    return TosaGraph.GetRootAs(content).Regions(0).Blocks(0)


def _slots(block: Any) -> dict[bytes, Slot]:
    from tosa.DType import DType

    types = {number: name for name, number in vars(DType).items() if name.isupper()}
    slots = {}
    for tensor in map(block.Tensors, range(block.TensorsLength())):
        shape = tuple(map(tensor.Shape, range(tensor.ShapeLength())))
        static = not tensor.IsUnranked() and all(size > 0 for size in shape)
        name = tensor.Name()
        slots[name] = Slot(name.decode(errors="replace"), shape if static else None, types[tensor.Type()])
    return slots


def run_reference(path: Path, inputs: list[Array], like: list[Array]) -> list[Array]:
    """Outputs with the shapes and types of `like`. In a child, since the model aborts on bad graphs."""
    with tempfile.NamedTemporaryFile() as exchange:
        Path(exchange.name).write_bytes(pickle.dumps(inputs))
        done = subprocess.run(
            [sys.executable, "-m", __name__, str(path), exchange.name],
            cwd=Path(__file__).parent.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode:
            print(done.stdout.decode(errors="replace"))
            raise ReferenceFailedError("the TOSA reference model cannot run this graph (see export.log)")
        outputs: list[bytes] = pickle.loads(Path(exchange.name).read_bytes())
    if [len(raw) for raw in outputs] != [array.nbytes for array in like]:
        raise ReferenceFailedError("the TOSA reference model gave outputs of other sizes")
    return [
        np.frombuffer(raw, array.dtype).reshape(array.shape) for raw, array in zip(outputs, like, strict=True)
    ]


def _child(path: Path, exchange: Path) -> None:
    import tosa_reference_model

    inputs = [np.asarray(array, order="C") for array in pickle.loads(exchange.read_bytes())]
    outputs, status = tosa_reference_model.run(
        path.read_bytes(), inputs, initialize_variable_tensor_from_numpy=1
    )
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        sys.exit(f"The reference model says {status}")
    exchange.write_bytes(pickle.dumps([output.tobytes() for output in outputs]))


if __name__ == "__main__":
    _child(Path(sys.argv[1]), Path(sys.argv[2]))
