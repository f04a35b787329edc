"""The real values in a file that the runner wrote."""

from pathlib import Path

import numpy as np

from nxlab.errors import InputError
from nxlab.quality.output_values import open_numbers
from nxlab.workloads import arrays, graphs
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port


def real_values(port: Port, path: Path) -> Values:
    """In the model's layout."""
    numbers = open_numbers(path, str(port), port.format)
    if numbers.is_opaque:
        raise InputError(f"nxlab cannot read the values of {port}, which is {numbers.type}.")
    values: Values = np.concatenate(list(numbers.chunks())).reshape(numbers.shape)
    if port.kind == "buffer":
        return values.reshape(-1).view("u1")
    if port.kind == "image":
        values = values[np.newaxis, ..., : port.stored_shape[3]]
    if values.size == port.size == 1 and None not in port.stored_shape:
        values = values.reshape([1] * len(port.stored_shape))
    if not graphs.fits(values.shape, port.stored_shape):
        said = arrays.describe(values.shape), arrays.describe(port.stored_shape)
        raise InputError(f"{port} was saved as {said[0]}, not {said[1]}.")
    return port.real(values)
