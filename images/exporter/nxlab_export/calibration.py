"""The inputs that set a model's ranges, and those that the ranges are then held against."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nxlab_export import model_dataset, samples, user_code
from nxlab_export.answer import MODEL, Request
from nxlab_export.failures import bad_model, users_fault
from nxlab_export.pytorch_source import Source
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


def of_upload(request: Request, role: str, source: Source) -> Samples | None:
    """From --calibration or --dataset. Nothing is read until it is needed."""
    if (told := request.samples.get(role)) is None:
        return None
    name, fed = told["name"], samples.feeds(request.feed, (source.input_names, source.output_names))

    def each() -> Iterator[Inputs]:
        if "entry" not in told:
            yield from _as_inputs(samples.rows(role, told), told, fed, source)
            return
        top = MODEL.with_name(role)
        with users_fault(f"{name} could not be imported"), contextlib.chdir((top / told["entry"]).parent):
            file = user_code.load_another(top / told["entry"], top)
            if role == "calibration" and callable(function := getattr(file, "calibration", None)):
                yield from of_function(function, f"calibration() in {name}", source.example).each()
            elif callable(function := getattr(file, "dataset", None)):
                yield from _as_inputs(
                    _yielded(function, told, len(source.example.leaves), fed), told, fed, source
                )
            else:
                raise bad_model(f"{name} has no dataset(). Add one that yields samples.")

    return Samples(name, each)


def _as_inputs(
    rows: Iterable[dict[int, Any]], told: Mapping[str, Any], fed: Mapping[int, int], source: Source
) -> Iterator[Inputs]:
    """A sequence gets the state that the float model carries."""
    leaves, module = source.example.leaves, source.program.module(check_guards=False) if fed else None
    blanks = [leaf.numpy() if isinstance(leaf, torch.Tensor) else None for leaf in leaves]
    state = {position: np.zeros_like(blanks[position]) for position in fed}
    for number, row in enumerate(rows):
        values = {**row, **state} if number else {**state, **row}
        arrays = samples.fitted(values, blanks, f"sample {number} of {told['name']}", told.get("images", ()))
        like = [
            leaf if array is None else torch.empty_like(leaf).copy_(torch.from_numpy(array))
            for leaf, array in zip(leaves, arrays, strict=True)
        ]
        yield (sample := source.example.with_leaves(like))
        outputs = sample.through(module) if fed else []
        state = {sink: outputs[origin].numpy() for sink, origin in fed.items()}


def _yielded(
    function: Callable[[], Any], told: Mapping[str, Any], count: int, fed: Mapping[int, int]
) -> Iterator[dict[int, Any]]:
    where = f"dataset() in {told['name']}"
    with users_fault(f"{where} failed"):
        for sample in itertools.islice(model_dataset.items(function(), where), told["most"]):
            named = model_dataset.named(sample, list(range(count)), list(fed), where)
            yield {
                n: model_dataset.array(named[key], key, where)
                for n in range(count)
                if (key := f"input_{n}") in named
            }
