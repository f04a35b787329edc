"""Reads a TOSA flatbuffer's inputs and outputs, and runs it on the TOSA reference model."""

import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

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
    from tosa.DType import DType
    from tosa.TosaGraph import TosaGraph

    types = {number: name for name, number in vars(DType).items() if name.isupper()}
    block = TosaGraph.GetRootAs(path.read_bytes()).Regions(0).Blocks(0)
    slots = {}
    for tensor in map(block.Tensors, range(block.TensorsLength())):
        shape = tuple(map(tensor.Shape, range(tensor.ShapeLength())))
        static = not tensor.IsUnranked() and all(size > 0 for size in shape)
        name = tensor.Name()
        slots[name] = Slot(name.decode(errors="replace"), shape if static else None, types[tensor.Type()])
    return (
        [slots[block.Inputs(index)] for index in range(block.InputsLength())],
        [slots[block.Outputs(index)] for index in range(block.OutputsLength())],
    )


def run_reference(path: Path, inputs: list[Array], like: list[Array], cpu_limit_s: int = 0) -> list[Array]:
    """Outputs with the shapes and types of `like`. In a child, since the model aborts on bad graphs."""
    with tempfile.NamedTemporaryFile() as exchange:
        Path(exchange.name).write_bytes(pickle.dumps(inputs))
        done = subprocess.run(
            [sys.executable, "-m", __name__, str(path), exchange.name, str(cpu_limit_s)],
            cwd=Path(__file__).parent.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode == -signal.SIGXCPU:
            raise ReferenceFailedError(
                f"the TOSA reference model needs more than {cpu_limit_s} s for this graph"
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


def _child(path: Path, exchange: Path, cpu_limit_s: int) -> None:
    import tosa_reference_model

    if cpu_limit_s:  # CPU time, so that a busy machine gives the same tolerances
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit_s, cpu_limit_s + 5))
    inputs = [np.asarray(array, order="C") for array in pickle.loads(exchange.read_bytes())]
    outputs, status = tosa_reference_model.run(
        path.read_bytes(), inputs, initialize_variable_tensor_from_numpy=1
    )
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        sys.exit(f"The reference model says {status}")
    exchange.write_bytes(pickle.dumps([output.tobytes() for output in outputs]))


if __name__ == "__main__":
    _child(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
