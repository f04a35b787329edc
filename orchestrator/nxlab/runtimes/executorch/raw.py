"""ExecuTorch's runners read and write bare bytes. This names those files, and converts them from and to .npy."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nxlab.limits import MIB
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.program import ProgramTensor

PTE = "model.pte"
OUTPUT_BASE = "output"  # a runner adds the rest of `output_name`


def input_name(position: int) -> str:
    return f"raw/input-{position}.bin"


def output_name(position: int) -> str:
    return f"{OUTPUT_BASE}-{position}.bin"


def write(path: Path, samples: Iterable[Path | Values]) -> Path:
    """Writes arrays, or those of .npy files, one after another."""
    with path.open("wb") as stream:
        for one in samples:
            for chunk in arrays.open_npy(one, one.name).chunks() if isinstance(one, Path) else [one]:
                stream.write(chunk.tobytes())
    return path


def to_npy(source: Path, tensor: ProgramTensor, targets: list[Path]) -> None:
    """Shares a file out among the targets. With too few bytes or too many, they are unreadable, and so never right."""
    size, spare = divmod(source.stat().st_size, len(targets))
    with source.open("rb") as stream:

        def pieces(count: int) -> Iterator[Values]:
            read = functools.partial(np.fromfile, stream, "u1")
            return (read(min(MIB, count - start)) for start in range(0, count, MIB))

        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
            arrays.write_npy(target, tensor.shape, np.dtype(tensor.dtype), pieces(0 if spare else size))
