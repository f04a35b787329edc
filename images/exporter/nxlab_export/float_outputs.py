"""Runs the float model on a data set. A sequence is fed with the float model's own outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nxlab_export.answer import OUT, Array, Made, Request, stage
from nxlab_export.failures import RefusalError, users_fault
from nxlab_export.stacks import Stack

_TFLITE = Path("/tmp/float.tflite")


@dataclass(frozen=True)
class _Model:
    run: Callable[[dict[int, Array]], list[Any]]  # inputs by position; gives all the outputs
    example: list[Any] | None = (
        None  # its outputs for the example inputs, where building it again may change it
    )


def save(
    request: Request,
    folder: Path,
    samples: int,
    outputs: list[int],
    feeds: list[list[int]],
    starts: list[int],
) -> None:
    """`folder` holds input_N.npy. An input that is fed has a row for each of the clips' `starts`."""
    loaders = {".tflite": _litert, ".tosa": _tosa}
    model = loaders.get(request.path.suffix.lower(), _pytorch)(request)
    stage(f"Running the float model on {samples} sample{'s' * (samples != 1)}")
    for position in outputs if model.example else ():
        np.save(OUT / f"example_{position}.npy", np.atleast_1d((model.example or [])[position]))
    stacks: dict[int, Stack] = {}
    for sample, gave in enumerate(results(request, model.run, folder, samples, feeds, starts)):
        for position in outputs:
            values = np.asarray(gave[position])
            if not np.isfinite(values).all():
                message = f"For sample {sample}, output {position} of the float model holds NaN or infinity."
                raise RefusalError("input", "dataset-misfit", f"{message} Correct or remove that sample.")
            if not sample:
                stacks[position] = Stack(f"output_{position}", values)
            stacks[position].add(values)
    for stack in stacks.values():
        stack.close()


def results(
    request: Request,
    run: Callable[[dict[int, Array]], list[Any]],
    folder: Path,
    samples: int,
    feeds: list[list[int]],
    starts: list[int],
) -> Iterator[list[Any]]:
    """Yields each sample's outputs."""
    files = {int(path.stem.removeprefix("input_")): path for path in folder.glob("input_*.npy")}
    clips = {start: number for number, start in enumerate(starts)}
    for sample in range(samples):
        if sample in clips:
            state = {sink: _row(files[sink], clips[sample]) for _, sink in feeds}
        inputs = {position: _row(path, sample) for position, path in files.items() if position not in state}
        with users_fault(f"The float model in {request.entry} failed on sample {sample}"):
            gave = run(inputs | state)
        state = {sink: gave[source] for source, sink in feeds}
        yield gave


def _row(path: Path, sample: int) -> Array:
    return np.array(np.load(path, mmap_mode="r")[sample])


def _pytorch(request: Request) -> _Model:
    from nxlab_export import pytorch_source
    from nxlab_export.torch_inputs import as_row

    source = pytorch_source.load(request, Made())
    module = source.program.module(check_guards=False)
    positions = range(len(source.example.leaves))

    def run(inputs: dict[int, Array]) -> list[Any]:
        return as_row(source.example.with_row([inputs.get(at) for at in positions]).through(module))

    return _Model(run, as_row(source.outputs))


def _litert(request: Request) -> _Model:
    from nxlab_export import litert_model

    # As it was exported: with int8 weights, LiteRT would round each input too.
    model = litert_model.read(request)
    litert_model.densify(model, request.entry)
    litert_model.dequantise_weights(model, request.entry, Made())
    litert_model.write(model, _TFLITE)
    runtime = litert_model.FloatRuntime(_TFLITE)
    return _Model(lambda inputs: runtime.run([inputs[position] for position in sorted(inputs)]))


def _tosa(request: Request) -> _Model:
    import tosa_reference_model

    from nxlab_export import tosa_graph

    graph, (takes, gives) = request.path.read_bytes(), tosa_graph.boundary(request.path)

    def run(inputs: dict[int, Array]) -> list[Any]:
        given = [
            np.ascontiguousarray(inputs[at], slot.dtype).reshape(slot.shape or ())
            for at, slot in enumerate(takes)
        ]
        results, status = tosa_reference_model.run(graph, given, initialize_variable_tensor_from_numpy=1)
        if status != tosa_reference_model.GraphStatus.TOSA_VALID:
            message = f"The TOSA reference model says {status.name} of {request.entry}."
            raise RefusalError("workload", "reference-failed", message)
        return [
            np.frombuffer(result.tobytes(), slot.dtype).reshape(slot.shape or ())
            for result, slot in zip(results, gives, strict=True)
        ]

    return _Model(run)
