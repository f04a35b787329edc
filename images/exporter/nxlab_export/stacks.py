"""Writes a .npy file a sample at a time."""

from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from nxlab_export.answer import OUT, Array


class Stack:
    def __init__(self, name: str, first: Array, folder: Path = OUT) -> None:
        self.shape, self.dtype, self.count = first.shape, first.dtype, 0
        self._stream = (folder / f"{name}.npy").open("wb")
        self._write_header()

    def add(self, values: Array) -> None:
        self._stream.write(np.ascontiguousarray(values, self.dtype).tobytes())
        self.count += 1

    def close(self) -> None:
        self._stream.seek(0)
        self._write_header()  # numpy leaves room in it for the first axis to grow
        self._stream.close()

    def _write_header(self) -> None:
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": (self.count, *self.shape)}
        npy.write_array_header_1_0(self._stream, header)
