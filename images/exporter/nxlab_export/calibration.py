"""Finds the samples of a PyTorch model's calibration and of its data set."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from nxlab_export import model_dataset, pytorch_source, samples, user_code
from nxlab_export.answer import MODEL, Request
from nxlab_export.failures import RefusalError, bad_model, users_fault
from nxlab_export.held_out import Given
from nxlab_export.pytorch_source import Source
from nxlab_export.samples import Row, Run, Stored
from nxlab_export.torch_inputs import Inputs, as_row, outline

MAX_SAMPLES = 10_000


def given(request: Request, source: Source, run: Run) -> Given | None:
    """--calibration wins over the model's own calibration()."""
    if (told := request.samples.get("calibration")) is None:
        name = f"calibration() in {request.entry}"
        return Given(name, _yielded(source.calibration, name, source.example)) if source.calibration else None
    name = told["name"]

    def rows() -> Iterator[Row]:
        if "entry" not in told:
            yield from _uploaded("calibration", request, source).rows(run)
            return
        with _imported("calibration", told) as file:
            if callable(function := getattr(file, "calibration", None)):
                yield from _yielded(function, f"calibration() in {name}", source.example)
            else:
                yield from itertools.islice(_of_file(file, name, request, source).rows(run), MAX_SAMPLES)

    return Given(name, rows())


def data(request: Request, source: Source, run: Run, *, is_needed: bool) -> Stored | None:
    """A data set that does not fit, and is not needed to calibrate, is left for the job that scores it to refuse."""
    try:
        if found := _data(request, source):
            next(found.rows(run))
    except RefusalError as error:
        if is_needed or error.code != "dataset-misfit":
            raise
        return None
    return found


def _data(request: Request, source: Source) -> Stored | None:
    """--dataset wins over the model's own dataset()."""
    if (told := request.samples.get("dataset")) is None:
        return _of_function(source.dataset, request.entry, request, source) if source.dataset else None
    if "entry" not in told:
        return _uploaded("dataset", request, source)
    with _imported("dataset", told) as file:
        return _of_file(file, told["name"], request, source)


def _yielded(function: Callable[[], Iterable[Any]], name: str, example: Inputs) -> Iterator[Row]:
    # Seeded afresh, so that random samples do not depend on how many numbers build() drew.
    pytorch_source.seed(2)
    with users_fault(f"{name} failed"):
        for count, one in enumerate(itertools.islice(function(), MAX_SAMPLES), 1):
            sample = Inputs.of(one)
            if outline(sample) != outline(example):
                raise bad_model(
                    f"Sample {count} of {name} is {outline(sample)}, but the example inputs are"
                    f" {outline(example)}. Yield inputs like the example, with no labels."
                )
            yield as_row(sample.leaves)


@contextlib.contextmanager
def _imported(role: str, told: dict[str, Any]) -> Iterator[ModuleType]:
    top = MODEL.with_name(role)
    pytorch_source.seed(0)
    with contextlib.chdir((top / told["entry"]).parent):
        with users_fault(f"{told['name']} could not be imported"):
            file = user_code.load_another(top / told["entry"], top)
        yield file


def _uploaded(role: str, request: Request, source: Source) -> Stored:
    return Stored.sent(role, request, as_row(source.example.leaves), _fed(request, source))


def _of_file(file: ModuleType, name: str, request: Request, source: Source) -> Stored:
    if not callable(function := getattr(file, "dataset", None)):
        raise bad_model(f"{name} has no dataset(). Add one that yields samples.")
    return _of_function(function, name, request, source)


def _of_function(function: Callable[[], Any], file: str, request: Request, source: Source) -> Stored:
    like, fed, folder = as_row(source.example.leaves), _fed(request, source), Path(tempfile.mkdtemp())
    name, tensors = f"dataset() in {file}", [at for at, one in enumerate(like) if one is not None]
    model_dataset.write(function, name, tensors, list(fed), folder)
    return Stored(name, folder, (), like, fed)


def _fed(request: Request, source: Source) -> dict[int, int]:
    return samples.feeds(request.feed, (source.input_names, source.output_names))
