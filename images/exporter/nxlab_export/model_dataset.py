"""Saves the samples of a Python file's dataset() as input_N.npy and target_N.npy."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nxlab_export import pytorch_source
from nxlab_export.answer import OUT, Array, Request, stage
from nxlab_export.failures import RefusalError, users_fault
from nxlab_export.stacks import Stack

_MAX_SAMPLES = 100_000
_NAME = re.compile(r"(input|target)_(0|[1-9][0-9]{0,3})|clip")
_FORMS = "Yield (input, target), (inputs, targets), inputs alone, or a dict of input_N, target_N and clip."


def save(request: Request, inputs: list[int], fed: list[int]) -> None:
    """`inputs` are the model's positions, and `fed` those that a sample may leave out."""
    stage(f"Reading dataset() in {request.entry}")
    pytorch_source.seed(0)
    where = f"dataset() in {request.entry}"
    with users_fault(f"{request.entry} could not be imported"):
        file = pytorch_source.import_file(request)
    if not callable(getattr(file, "dataset", None)):
        raise _refusal(f"{request.entry} has no dataset(). Add one. {_FORMS}")
    write(file.dataset, where, inputs, fed, OUT)


def write(function: Callable[[], Any], where: str, inputs: list[int], fed: list[int], folder: Path) -> None:
    # Other numbers than those that build() and calibration() draw, so that random samples are new ones.
    pytorch_source.seed(1)
    stacks: dict[str, Stack] = {}
    last: dict[str, Array] = {}
    with users_fault(f"{where} failed"):
        for number, given in enumerate(itertools.islice(items(function(), where), _MAX_SAMPLES + 1)):
            sample = {
                name: array(value, name, where) for name, value in named(given, inputs, fed, where).items()
            }
            if not number:
                stacks = {name: Stack(name, values, folder) for name, values in sample.items()}
            states = {f"input_{position}" for position in fed}
            if (
                "clip" in sample
            ):  # Each clip starts from the state that it gives, or else from the last one given.
                last |= {name: sample[name] for name in states & sample.keys()}
                sample, states = last | sample, set()
            _add(stacks, sample, number, states, where)
    if not stacks:
        raise _refusal(f"{where} gave no samples. {_FORMS}")
    for stack in stacks.values():
        stack.close()


def items(given: Any, where: str) -> Iterable[Any]:
    """A dict or a tuple of arrays holds all the samples, as an .npz does."""
    if isinstance(given, Mapping):
        return _rows(dict(given), where)
    if (
        isinstance(given, tuple)
        and given
        and all(isinstance(one, np.ndarray | torch.Tensor) for one in given)
    ):
        return (tuple(row.values()) for row in _rows(dict(enumerate(given)), where))
    if (
        isinstance(given, torch.utils.data.Dataset)
        and not hasattr(given, "__iter__")
        and hasattr(given, "__len__")
    ):
        return (given[index] for index in range(len(given)))
    samples: Iterable[Any] = given
    return samples


def _rows(columns: dict[Any, Any], where: str) -> Iterator[dict[Any, Any]]:
    counts = {name: len(values) for name, values in columns.items()}
    most = max(counts.values(), default=0)
    if set(counts.values()) - {1, most}:
        raise _refusal(
            f"The arrays of {where} differ in their first axis, which counts the samples: {counts}."
        )
    for row in range(most):
        yield {name: values[row] for name, values in columns.items() if row < len(values)}


def named(sample: Any, inputs: list[int], fed: list[int], where: str) -> dict[str, Any]:
    if isinstance(sample, Mapping):
        if wrong := [name for name in sample if not _NAME.fullmatch(str(name))]:
            raise _refusal(f"{where} gave a value called {wrong[0]!r}. {_FORMS}")
        return dict(sample)
    parts = list(sample) if isinstance(sample, tuple | list) else [sample]
    unfed = [position for position in inputs if position not in fed]
    if parts and isinstance(parts[0], tuple | list):
        given, rest = list(parts[0]), parts[1:]
    else:
        given, rest = parts[: len(unfed)], parts[len(unfed) :]
    if len(given) not in (len(inputs), len(unfed)):
        raise _refusal(f"{where} gave {len(given)} inputs for a model that takes {len(inputs)}. {_FORMS}")
    targets = list(rest[0]) if len(rest) == 1 and isinstance(rest[0], tuple | list) else rest
    positions = inputs if len(given) == len(inputs) else unfed
    values = {f"input_{position}": value for position, value in zip(positions, given, strict=True)}
    return values | {
        f"target_{position}": value for position, value in enumerate(targets) if value is not None
    }


def array(value: Any, name: str, where: str) -> Array:
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()
    if (
        not isinstance(value, np.ndarray | np.generic | int | float)
        or np.asarray(value).dtype.kind not in "biuf"
    ):
        raise _refusal(
            f"{where} gave a {type(value).__name__} as {name}. Give a tensor, an array or a number."
        )
    return np.asarray(value)


def _add(stacks: dict[str, Stack], sample: dict[str, Array], number: int, fed: set[str], where: str) -> None:
    if lone := (stacks.keys() ^ sample.keys()) - fed:
        raise _refusal(
            f"Of samples 0 and {number} of {where}, only one has {min(lone)}. Give it in all or none."
        )
    for name, values in sample.items():
        if name in fed and number:  # a sequence starts from the first sample's
            continue
        stack = stacks[name]
        if values.shape != stack.shape or not np.can_cast(values.dtype, stack.dtype, "same_kind"):
            raise _refusal(
                f"In {where}, {name} of sample {number} is {values.dtype} {list(values.shape)}, but that of"
                f" sample 0 is {stack.dtype} {list(stack.shape)}. Give them all the model's shape."
            )
        stack.add(values)


def _refusal(message: str) -> RefusalError:
    return RefusalError("input", "dataset-misfit", message)
