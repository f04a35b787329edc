"""The inputs that set a model's ranges, and those that the ranges are then held against."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nxlab_export import samples, user_code
from nxlab_export.answer import MODEL, Request
from nxlab_export.failures import bad_model, users_fault
from nxlab_export.torch_inputs import Inputs, outline

MAX_SAMPLES = 10_000


@dataclass(frozen=True)
class Samples:
    name: str
    each: Callable[[], Iterator[Inputs]]


def of_function(function: Callable[[], Iterable[Any]], name: str, example: Inputs) -> Samples:
    def each() -> Iterator[Inputs]:
        with users_fault(f"{name} failed"):
            for count, given in enumerate(itertools.islice(function(), MAX_SAMPLES), 1):
                sample = Inputs.of(given)
                if outline(sample) != outline(example):
                    raise bad_model(
                        f"Sample {count} of {name} is {outline(sample)}, but the example inputs are"
                        f" {outline(example)}. Yield inputs like the example, with no labels."
                    )
                yield sample

    return Samples(name, each)


def of_upload(request: Request, role: str, example: Inputs, module: Any, names: list[str]) -> Samples | None:
    """From --calibration or --dataset. `module` is the float model, which gives a sequence its state."""
    if (told := request.samples.get(role)) is None:
        return None
    name, leaves = told["name"], example.leaves
    blanks = [leaf.numpy() if isinstance(leaf, torch.Tensor) else None for leaf in leaves]
    rows: Callable[[], Iterable[Mapping[int, Any]]] = lambda: samples.rows(role, told)  # noqa: E731
    if "entry" in told:
        file = _file(role, told["entry"])
        if role == "calibration" and callable(function := getattr(file, "calibration", None)):
            return of_function(function, f"calibration() in {name}", example)
        if not callable(function := getattr(file, "dataset", None)):
            raise bad_model(f"{name} has no dataset(). Add one that yields samples.")
        rows = lambda: _yielded(function, told, len(leaves))  # noqa: E731
    fed = samples.feeds(request.feed, names)

    def each() -> Iterator[Inputs]:
        state = {
            position: np.zeros_like(blanks[position]) for position in fed if blanks[position] is not None
        }
        for number, row in enumerate(rows()):
            values = {**state, **row} if number == 0 else {**row, **state}
            arrays = samples.fitted(values, blanks, f"sample {number} of {name}", told.get("images", ()))
            like = [
                leaf if array is None else torch.empty_like(leaf).copy_(torch.from_numpy(array))
                for leaf, array in zip(leaves, arrays, strict=True)
            ]
            yield (sample := example.with_leaves(like))
            outputs = sample.through(module) if state else []
            state |= {to: outputs[at].numpy() for to, at in fed.items() if at is not None and outputs[at:]}

    return Samples(name, each)


def _file(role: str, entry: str) -> Any:
    top = MODEL.with_name(role)
    with users_fault(f"{entry} could not be imported"):
        file = user_code.load(Path(top, entry), top)
    user_code.step_back()
    return file


def _yielded(function: Callable[[], Any], told: Mapping[str, Any], count: int) -> Iterator[dict[int, Any]]:
    with users_fault(f"dataset() in {told['name']} failed"):
        for sample in itertools.islice(function(), told["most"]):
            if isinstance(sample, Mapping):
                yield {n: np.asarray(sample[f"input_{n}"]) for n in range(count) if f"input_{n}" in sample}
                continue
            inputs = sample[0] if isinstance(sample, tuple | list) else sample
            yield dict(enumerate(map(np.asarray, inputs if isinstance(inputs, tuple | list) else [inputs])))
