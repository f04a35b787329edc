"""Chooses the layers that --precision mixed widens, with no device.

The model is exported in int8, and nxlab_export.ladder runs wider and wider forms of it on half of the samples that
did not calibrate. The first form that meets the bounds is exported. Those samples then count as having calibrated
it, so that only the other half judges.
"""

import contextlib
import itertools
import json
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from nxlab.documents.export import MixedChoice
from nxlab.errors import Fault, InputError, LabError
from nxlab.export.exporter import run_task
from nxlab.jobs.quality import evaluation, stored_sets
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.jobs.quality.preparing import SampleSupplier, real_inputs
from nxlab.jobs.quality.sources import Sources
from nxlab.jobs.submit.subjects import Subjects
from nxlab.quality import choice, scores
from nxlab.quality.choice import Asked, Gate
from nxlab.quality.tally import Sample, Tally
from nxlab.spec.options import Options, Subject
from nxlab.store.records import Side
from nxlab.userfiles import load_json
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import INDEX, Column
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.scenario import CALIBRATED
from nxlab_agent.contract import Progress

_MOST_SAMPLES = 256
_MOST_VALUES = 2**24  # of the outputs of one rung, unless that is under _FEWEST_SAMPLES
_FEWEST_SAMPLES = 4
_ERRORS = 2 * math.sqrt(2)  # two standard errors of the gap between the choosing samples and as many others

_Bounds = list[tuple[Gate, Asked]]


class _Rung(BaseModel):
    layers: list[str]  # that it adds
    wide_multiplies: float
    wide_bytes: int


class _Ladder(BaseModel):
    layers: int
    rungs: list[_Rung] = Field(min_length=1)


def check(kind: str, subjects: Sequence[Subject], options: Options) -> None:
    is_mixed = any(subject.get("precision") == "mixed" for subject in subjects)
    if is_mixed and not options.get("require_scores"):
        raise InputError(
            "--precision mixed needs a score to aim at, such as --require-score 'psnr@float>=40'."
        )
    if kind == "export" and options.get("require_scores") and not is_mixed:
        raise InputError(
            "An export takes --require-score only for --precision mixed. To be judged, submit it."
        )


def is_to_choose(side: Side) -> bool:
    return side.model is not None and side.model.get("precision") == "mixed"


@contextlib.contextmanager
def unexported_on_failure(sides: list[Side]) -> Iterator[None]:
    """Keeps a rerun from taking the int8 export that the search began with for its result."""
    try:
        yield
    except LabError:
        sides[:] = [replace(one, workload=None, export=None) if is_to_choose(one) else one for one in sides]
        raise


@dataclass(frozen=True)
class Mixer:
    subjects: Subjects
    options: Options

    def mixed(
        self, sides: Sequence[Side], progress: Progress, cancel: threading.Event, *, validate: bool
    ) -> list[Side]:
        """Takes exported sides, and replaces the int8 export of each that asks for a search."""
        if not any(map(is_to_choose, sides)):
            return list(sides)
        supplier = SampleSupplier(self.subjects, self.options)
        sampled = Sources(self.subjects, self.options).find(supplier.check(sides), progress, cancel)
        return [
            self._mixed(side, supplier.check([own])[0], progress, cancel, validate)
            if is_to_choose(side)
            else side
            for side, own in zip(sides, sampled, strict=True)
        ]

    def _mixed(
        self, side: Side, sampled: Side, progress: Progress, cancel: threading.Event, validate: bool
    ) -> Side:
        assert side.model
        found = self._choosing(sampled)
        chosen = self._search(side.model, found, progress, cancel)
        layers = [f"{layer}=int16" for step in chosen["steps"] for layer in step["layers"]]
        layers = [*side.model.get("layer_precision", ()), *layers]
        chosen["pin"] = [
            "--precision",
            "int8",
            *(word for one in layers for word in ("--layer-precision", one)),
        ]
        pinned = replace(
            side, model=cast(Subject, {**side.model, "precision": "int8", "layer_precision": layers})
        )
        exported = self.subjects.export(pinned, progress, cancel, validate=validate, only_cached=False)
        assert exported and exported.export
        # Its source is as it was, since the model's files and data are.
        exported = replace(self.subjects.adopt_export(exported), export={**exported.export, "mixed": chosen})
        return self._having_spent(replace(exported, source=side.source), found.data)

    def _choosing(self, side: Side) -> Evaluation:
        """Gathers the samples that choose. They are the start of a sequence, and spread through any other set."""
        assert side.export
        if side.export["calibration_samples"] is None:
            raise InputError(f"{side.name} is already quantised. Leave out --precision.", "bad-model")
        blobs, workload = self.subjects.blobs, self.subjects.library.get(side.workload or "")
        data = evaluation.fitted(blobs, side, workload) if evaluation.samples_may_judge(side) else None
        if data is None or side.samples_from == "example" or (total := data.dataset.samples) < 2:
            raise InputError(
                f"--precision mixed needs samples that did not calibrate {side.name}: some to choose the layers, and"
                " others to judge them. Give a larger --dataset, or a dataset() or calibration() of at least 8.",
                "too-few-samples",
            )
        room = _MOST_VALUES // sum(port.size for port in data.boundary.outputs)
        count = min(total // 2, _MOST_SAMPLES, max(room, _FEWEST_SAMPLES))
        rows = [at if data.feeds else at * total // count for at in range(count)]
        index, fed = blobs.path(side.dataset_files[INDEX]), sorted(data.feeds)
        files = stored_sets.cached(
            self.subjects.library.artifacts,
            ["rows", side.dataset_files, rows, fed],
            lambda out: stored_sets.write(data.dataset, index, rows, fed, out),
        )
        part = replace(side, dataset_files=files, float_files={})
        return Evaluation.of(blobs, part, workload, self.options, expecting=True)

    def _search(
        self, model: Subject, found: Evaluation, progress: Progress, cancel: threading.Event
    ) -> MixedChoice:
        data, artifacts = found.data, self.subjects.library.artifacts
        bounds = [
            (gate, asked)
            for gate in choice.gates_of(self.options)
            for asked in choice.gated(gate, found.outputs, data.dataset.samples)
        ]
        task = {
            "name": "ladder",
            "samples": data.dataset.samples,
            "feeds": [[output.position, position] for position, output in data.feeds.items()],
            "starts": list(data.starts),
            "outputs": sorted({asked.output for _, asked in bounds}),
        }
        request = self.subjects.export_request(model, validate=False)
        with artifacts.scratch() as inputs, artifacts.scratch() as out:
            run_task(self.subjects.exporter, request, task, real_inputs(data, inputs), out, progress, cancel)
            try:
                ladder = _Ladder.model_validate(load_json(out / "ladder.json", "The search's result"))
            except ValidationError as error:
                raise LabError(
                    Fault.WORKLOAD, "export-mismatch", "The search gave no result to read."
                ) from error
            scored = [self._scored(found, bounds, out, rung) for rung in range(len(ladder.rungs))]
        return _choice(ladder, bounds, scored, data.dataset.samples)

    def _scored(self, found: Evaluation, bounds: _Bounds, folder: Path, rung: int) -> list[Values]:
        """Gives each sample's score for each bound, as a device's outputs would get it."""
        each: dict[Asked, Values] = {}
        for output in found.outputs:
            port, data = output.port, found.data
            if not (own := list({asked for _, asked in bounds if asked.output == port.position})):
                continue
            names = (f"rung_{one}_{port.position}.npy" for one in (rung, "float"))
            got, exact = (Column(name, arrays.open_npy(folder / name, name)) for name in names)
            tally = Tally(output, own, self.options.get("score_range"))
            for at in range(data.dataset.samples):
                target = data.target(port, at) if output.has_target else None
                starts_clip = bool(data.feeds) and at in data.starts
                tally.add(Sample(port.arranged(got[at]), target, port.arranged(exact[at]), starts_clip))
            each |= {asked: np.asarray(values) for asked, values in tally.values.items()}
        return [each[asked] for _, asked in bounds]

    def _having_spent(self, side: Side, data: Fitted) -> Side:
        blobs, ports = self.subjects.blobs, {port.position: port for port in data.varying}
        prints = load_json(blobs.path(side.export_files[CALIBRATED]), CALIBRATED)
        prints += [
            [
                stored_sets.fingerprint(data.input(ports[at], row)) if at in ports else None
                for at in range(len(prints[0]))
            ]
            for row in range(data.dataset.samples)
        ]
        with self.subjects.library.artifacts.scratch() as scratch:
            (path := scratch / "prints.json").write_text(json.dumps(prints))
            return replace(side, export_files={**side.export_files, CALIBRATED: blobs.put(path)})


def first_that_holds(gates: Sequence[Gate], scored: Sequence[Sequence[Values]]) -> int | None:
    """Returns the first rung that meets each bound with room for other samples to score less, or else just meets it.

    `scored` has each rung's samples for each gate. The room is at most half of what the widest rung has to spare.
    """

    def holds(rung: Sequence[Values], *, with_room: bool) -> Iterator[bool]:
        for gate, values, widest in zip(gates, rung, scored[-1], strict=True):
            spare = abs(scores.mean(gate.named.name, widest) - gate.bound)
            room = min(_ERRORS * float(np.std(values)) / math.sqrt(len(values)), spare / 2) * with_room
            yield gate.holds(scores.mean(gate.named.name, values) + (-room if gate.is_floor else room))

    tries = itertools.product((True, False), enumerate(scored))
    return next((at for with_room, (at, rung) in tries if all(holds(rung, with_room=with_room))), None)


def _choice(ladder: _Ladder, bounds: _Bounds, scored: list[list[Values]], samples: int) -> MixedChoice:
    names = [f"{asked.name}:{asked.output}@{asked.against}" for _, asked in bounds]
    means = [
        [scores.mean(asked.name, one) for (_, asked), one in zip(bounds, rung, strict=True)]
        for rung in scored
    ]
    if (last := first_that_holds([gate for gate, _ in bounds], scored)) is None:
        missed = "; ".join(
            f"{name} goes from {first:.5g} only to {best:.5g}, and must be"
            f" {'at least' if gate.is_floor else 'at most'} {gate.bound:g}"
            for name, (gate, _), first, best in zip(names, bounds, means[0], means[-1], strict=True)
            if not gate.holds(best)
        )
        raise LabError(
            Fault.WORKLOAD,
            "low-score",
            f"--precision mixed finds no layers that meet --require-score. With all that it may widen in int16,"
            f" {missed}. Weights keep 8 bits. Check the float model's own score and the calibration, or ease the"
            " bound.",
        )
    return {
        "samples": samples,
        "of_layers": ladder.layers,
        "scores": [
            {"name": name, "int8": first, "mixed": final}
            for name, first, final in zip(names, means[0], means[last], strict=True)
        ],
        "steps": [
            {
                "layers": rung.layers,
                "gains": [after - before for before, after in zip(means[at], means[at + 1], strict=True)],
                "multiplies": rung.wide_multiplies - under.wide_multiplies,
                "extra_bytes": rung.wide_bytes - under.wide_bytes,
            }
            for at, (under, rung) in enumerate(itertools.pairwise(ladder.rungs[: last + 1]))
        ],
        "pin": [],
    }
