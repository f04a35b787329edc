"""Gives a job's sides their samples and the float model's outputs, and refuses what does not fit."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nxlab.errors import Fault, InputError, LabError
from nxlab.export.exporter import run_task, task_version
from nxlab.jobs.pipelines import floats as float_form
from nxlab.jobs.pipelines.drafts import is_pipeline
from nxlab.jobs.quality import evaluation, stored_sets
from nxlab.jobs.quality.evaluation import Evaluation, Example
from nxlab.jobs.quality.sources import Sources
from nxlab.jobs.submit.subjects import Subjects, without_samples
from nxlab.quality import choice, scores
from nxlab.quality.choice import IMAGE_SCORES
from nxlab.quality.output_values import real_values
from nxlab.quality.scores import Levels
from nxlab.quality.tally import levels_of
from nxlab.spec.options import Options
from nxlab.store.records import Side
from nxlab.workloads import arrays, fitting
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.folders import suffix
from nxlab.workloads.ports import Port
from nxlab.workloads.scenario import EXPECTED
from nxlab_agent.contract import Progress

_WIDEST = 2  # values may overshoot, but those that span more than this many ranges have another
_NARROWEST = 0.1  # of a range: with less, even the negative of an image scores 25 dB
_DEEPEST = 0.5  # of a range below black: values that reach it are signed, as from -1 to 1

_Ends = tuple[float, float]
_SAME_MODEL_COSINE = 1e-3


def _check_ranges(found: Evaluation, options: Options) -> Iterator[str]:
    """Refuses the scores that would mean little for their values, or yields a note if they decide nothing."""
    samples = found.data.dataset.samples
    gated = {one for gate in choice.gates_of(options) for one in choice.gated(gate, found.outputs, samples)}
    demanded = set(found.asked) if options.get("scores") else gated
    for port in found.data.boundary.outputs:
        names = {one.name for one in found.asked if one.output == port.position}
        if "cosine" in names and port.size == 1 and None not in port.shape:
            said = f"{port} is one value, so its cosine says only whether its sign is right."
            if any((one.output, one.name) == (port.position, "cosine") for one in gated):
                raise InputError(f"--require-score: {said} Bound its psnr, or name another output.")
            yield f"{said} Try --score psnr."
        if names.isdisjoint(IMAGE_SCORES):
            continue
        has_target = port.position in found.data.dataset.targets
        has_target = has_target and (port.is_index or not found.data.has_labels(port))
        given = options.get("score_range")
        if misfit := _misfit(found, port, given, has_target=has_target, has_flip="flip" in names):
            is_demanded = any(one.output == port.position and one.name in IMAGE_SCORES for one in demanded)
            is_judged = has_target and not options.get("timing_only") and _is_picture(found, port)
            # A rerun or a bisection asks only how far a score has moved, on samples that were accepted before.
            if (is_demanded or given or is_judged) and (gated or "only_metrics" not in options):
                raise InputError(misfit, "dataset-misfit")
            yield misfit


def _is_picture(found: Evaluation, port: Port) -> bool:
    """A map of boxes or of depths has an image's shape and a range of its own. The floors judge it in any range."""
    is_rgb = len(port.shape) == 4 and port.shape[port.channel_axis] == 3
    return is_rgb or port.kind == "image" or found.data.dataset.targets[port.position].is_photo


def _misfit(
    found: Evaluation, port: Port, given: float | str | None, *, has_target: bool, has_flip: bool
) -> str | None:
    data, levels, floats = found.data, levels_of(port, given), found.floats.get(port.position)
    rows = range(data.dataset.samples)
    if has_target:
        target = data.dataset.targets[port.position]
        whose = f"In {data.dataset.name}, {target.name}"
        if target.is_photo and not port.is_plain_integer and (other := _not_unit(found, port, levels)):
            return (
                f"{whose} holds images, which are read as 0 to 1, but {other}. Save them as arrays of the"
                " model's own values."
            )
        low, high = _ends(rows, lambda sample: data.target(port, sample))
    elif floats is not None:
        whose, (low, high) = f"The float model's {port}", _ends(rows, floats.__getitem__)
    else:
        return None
    # A span alone says nothing of where black is, and only flip has to know.
    is_placed = has_flip or not isinstance(given, int | float)
    depth, height = (levels.low - low) / levels.span, (high - levels.high) / levels.span
    is_outside = depth > (_DEEPEST / 2 if has_flip else _DEEPEST) or height > _WIDEST - 1
    spanned = (high - low) / levels.span
    if spanned > _WIDEST or 0 < spanned < _NARROWEST or (is_placed and is_outside):
        return (
            f"{whose} runs from {low:.4g} to {high:.4g}, but image scores take {levels.low:g} for black and"
            f" {levels.high:g} for white. State its range, as in --score-range={low:.4g}:{high:.4g}, or save"
            " the model's real values. If it is no image, choose --score cosine."
        )
    return None


def _not_unit(found: Evaluation, port: Port, levels: Levels) -> str | None:
    """Says why an output is not from 0 to 1. Its range is its float model's or, lacking one, its calibration's."""
    if levels.low < 0 or levels.high > 1:
        return f"--score-range says {levels.low:g} to {levels.high:g}"
    floats = found.floats.get(port.position)
    if floats is not None:
        low, high = _ends(range(len(floats)), floats.__getitem__)
    elif port.quantised_range and not any(output.has_float for output in found.outputs):
        low, high = port.quantised_range
    else:
        return None
    is_signed = floats is not None and low < -_DEEPEST  # a symmetric range has negatives that never occur
    return f"{port} runs from {low:.3g} to {high:.3g}" if is_signed or high > _WIDEST else None


def _ends(rows: Iterable[int], read: Callable[[int], Values]) -> _Ends:
    lows, highs = zip(*((float(one.min()), float(one.max())) for one in map(read, rows)), strict=True)
    return min(lows), max(highs)


@dataclass(frozen=True)
class SampleSupplier:
    subjects: Subjects
    options: Options

    @property
    def _sources(self) -> Sources:
        return Sources(self.subjects, self.options)

    def is_slow(self, sides: Sequence[Side]) -> bool:
        """Says whether it may take a toolchain or read a whole data set, and so has to wait for `prepare`."""
        is_to_run = any(side.dataset_files and side.model and not side.float_files for side in sides)
        return is_to_run or self._sources.may_find_more(sides)

    def check(self, sides: Sequence[Side]) -> list[Side]:
        """Refuses all that can be refused without a toolchain, and adds notes to the sides."""
        choice.names_of(self.options), choice.gates_of(self.options)
        if any(side.left_out for side in sides):  # no sample fits a model's partitions
            return list(sides)
        checked = []
        # A job that was refused kept no samples, which its rerun needs.
        sides = list(map(self.subjects.with_dataset, sides))
        for side in sides:
            has_samples = bool(side.dataset_files or self._sources.maker(side, sides))
            if side.subject.get("feed") and not has_samples:
                raise InputError(
                    "--feed carries outputs from one sample to the next, so it needs a --dataset."
                )
            is_ready = side.workload and (side.dataset_files or not self._sources.may_find_more(sides))
            checked.append(self._checked(side, expecting=self._has_float_model(side)) if is_ready else side)
        return checked

    def prepare(self, sides: Sequence[Side], progress: Progress, cancel: threading.Event) -> list[Side]:
        """Gives sides that have their workloads their samples, and runs each float model on them."""
        if any(side.left_out for side in sides):
            return list(map(without_samples, sides))
        prepared = []
        for side in self._sources.find(sides, progress, cancel):
            if not side.float_files and self._has_float_model(side):
                side = self._with_floats(self._checked(side, expecting=True), progress, cancel)
            prepared.append(self._checked(side, expecting=False))
        return prepared

    def _checked(self, side: Side, *, expecting: bool) -> Side:
        if not (side.dataset_files or evaluation.asks_for_scores(self.options)):
            return side
        blobs, workload = self.subjects.blobs, self.subjects.library.get(side.workload or "")
        if not side.dataset_files:
            Example.of(blobs, side, workload).asked(self.options)
            return side
        notes = (data := evaluation.fitted(blobs, side, workload)).check()
        if side.samples_from in (None, "dataset") and not self.options.get("timing_only"):
            is_calibration = bool(side.export and side.export["calibrated_by"] == "dataset")
            fitting.check_input_scales(data, self._example(side), calibrated_on_these=is_calibration)
        found = Evaluation.of(blobs, side, workload, self.options, expecting=expecting)
        return _noted(side, [*notes, *_check_ranges(found, self.options)])

    def _example(self, side: Side) -> dict[int, Values]:
        """Returns the inputs that the model's author wrote. Only PyTorch's formats have any."""
        if not side.export or suffix(side.export["model"]) not in (".py", ".pt2"):
            return {}
        saved = evaluation.saved(side, evaluation.EXAMPLE_FOLDER, "input")
        return {
            int(Path(name).stem.removeprefix("input_")): np.load(self.subjects.blobs.file(blob, name).path)
            for name, blob in saved.items()
        }

    def _has_float_model(self, side: Side) -> bool:
        if not (side.model and side.export and side.workload and side.dataset_files):
            return False
        record = evaluation.boundary_of(self.subjects.library.get(side.workload)).record
        can_run = side.export["expected_by"] and suffix(side.export["model"]) != ".pte"
        return bool(can_run and record and record.has_float_model)

    def _with_floats(self, side: Side, progress: Progress, cancel: threading.Event) -> Side:
        assert side.model and side.export and side.workload
        artifacts, exporter = self.subjects.library.artifacts, self.subjects.exporter
        data = evaluation.fitted(self.subjects.blobs, side, self.subjects.library.get(side.workload))
        if is_pipeline(side.model):
            found = float_form.of_side(
                artifacts, self.subjects.reference, side, data.dataset, progress, cancel
            )
            return replace(side, float_files=found)
        request = self.subjects.export_request(side.model, validate=False)
        task = {
            "name": "floats",
            "samples": data.dataset.samples,
            "feeds": [[output.position, position] for position, output in data.feeds.items()],
            "outputs": [port.position for port in data.boundary.outputs],
            "starts": list(data.starts),
        }

        def make(out: Path) -> dict[str, Path]:
            artifacts.require_room(4 * data.dataset.samples * sum(port.size for port in data.varying))
            with artifacts.scratch() as scratch:
                run_task(exporter, request, task, real_inputs(data, scratch), out, progress, cancel)
            return {path.name: path for path in out.glob("*.npy")}

        key = [
            side.source,
            side.export["vgf_sha256"],
            side.export["toolchain"]["tag"],
            task_version(),
            task,
            side.dataset_files,
        ]
        files = stored_sets.cached(artifacts, key, make)
        if not self._is_same_model(side, data, files):
            raise InputError(
                f"Built again to run on {data.dataset.name}, {side.name} is not the model that was exported. Seed"
                " or save its weights and example inputs, so that they are the same each time.",
                "bad-model",
            )
        for port in data.boundary.outputs:
            name = f"output_{port.position}.npy"
            if name not in files or arrays.open_npy(self.subjects.blobs.path(files[name]), name).shape[
                :1
            ] != (data.dataset.samples,):
                raise LabError(
                    Fault.WORKLOAD, "export-mismatch", f"The float model gave no {port} for every sample."
                )
        return replace(side, float_files={name: files[name] for name in files if name.startswith("output_")})

    def _is_same_model(self, side: Side, data: Fitted, files: dict[str, str]) -> bool:
        """Says whether the float model's output for the example is as far from the expected one as in the export."""
        assert data.boundary.record is not None
        cosines = {one.uid: one.cosine for one in data.boundary.record.against_float or ()}
        for port in data.boundary.outputs:
            again, expected = (
                files.get(f"example_{port.position}.npy"),
                side.export_files.get(f"{EXPECTED}/{port.dst}"),
            )
            if again and expected and (recorded := cosines.get(port.uid, 1.0)) is not None:
                values = np.concatenate(
                    list(arrays.open_npy(self.subjects.blobs.path(again), str(port)).chunks())
                )
                right = real_values(port, self.subjects.blobs.path(expected))
                if (
                    values.size != right.size
                    or abs(scores.cosine(values, right) - recorded) > _SAME_MODEL_COSINE
                ):
                    return False
        return True


def real_inputs(data: Fitted, folder: Path) -> dict[str, Path]:
    """Writes each input in the model's own shape. One that is fed has only its first value in each clip."""
    files = {}
    for port in {port.position: port for port in data.boundary.inputs}.values():
        is_fed = port.position in data.feeds
        rows = data.starts if is_fed else range(data.dataset.samples)
        read = functools.partial(data.first_state if is_fed else data.input, port)
        name = f"input_{port.position}.npy"
        files[name] = folder / name
        arrays.write_npy(files[name], (len(rows), *read(0).shape), read(0).dtype, map(read, rows))
    return files


def _noted(side: Side, notes: list[str]) -> Side:
    return replace(side, notes=list(dict.fromkeys([*side.notes, *notes])))
