"""Holds a job that would publish against the job that has the name now.

Lost weights, swapped channels or wrong labels leave the float model as broken as the quantised one, so only what
was published before can show them. All that is compared is kept with the two jobs, and nothing is run again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nxlab.documents.checks import Check, Question
from nxlab.documents.results import LOWER_IS_BETTER, Quality, Score
from nxlab.jobs.library import Library, StoredWorkload
from nxlab.jobs.quality import evaluation, stored_sets, verdicts
from nxlab.jobs.quality.evaluation import Evaluation, Example
from nxlab.quality import scores
from nxlab.quality.choice import Asked, Output
from nxlab.quality.floors import Watch
from nxlab.quality.likeness import Likeness
from nxlab.quality.output_values import real_values
from nxlab.quality.tally import Sample, Tally
from nxlab.readings import LEAST_EFFECTS
from nxlab.report import wording
from nxlab.spec.options import Options
from nxlab.store import jobs, published, runs
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.workloads import graphs
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_LEAST_SHARED = 0.9  # of the holder's samples
_LEAST_SHARED_OF_A_PART = 1 / 3  # where a part of the data set calibrates, which may be another part
_FLOAT_ERROR = 1e-3  # of the largest magnitude
_FLIPS = 2.5  # samples whose class a new calibration may change


@dataclass(frozen=True)
class Evidence:
    """This is what one job knows of its model's quality."""

    blobs: Blobs
    side: Side
    workload: StoredWorkload
    options: Options
    quality: Quality | None

    @cached_property
    def samples(self) -> Evaluation | None:
        if not self.side.dataset_files:
            return None
        return Evaluation.of(self.blobs, self.side, self.workload, {})

    @cached_property
    def example(self) -> Example:
        return Example.of(self.blobs, self.side, self.workload)

    @property
    def precision(self) -> str | None:
        record = evaluation.boundary_of(self.workload).record
        return record.precision if record else None

    @cached_property
    def numbers(self) -> dict[int, int]:
        """Maps a hash of each distinct sample's inputs to its number.

        A frame's hash covers those before it in its clip too.
        """
        if self.samples is None:
            return {}
        data, found, digest = self.samples.data, dict[int, int](), 0
        columns = [data.dataset.inputs[at] for at in sorted({port.position for port in data.varying})]
        for number in range(data.dataset.samples):
            marks = (stored_sets.fingerprint(column[number]) for column in columns)
            before = digest if data.feeds and number != data.clip_of(number).start else 0
            found.setdefault(digest := hash((before, *marks)), number)
        return found

    @cached_property
    def scores(self) -> dict[Asked, Score]:
        found = self.quality["scores"] if self.quality else []
        return {Asked(one["output"], one["name"], one["against"]): one for one in found}

    def has_targets(self, position: int) -> bool:
        return self.samples is not None and position in self.samples.data.dataset.targets

    def output(self, position: int) -> Output | None:
        outputs = self.samples.outputs if self.samples else self.example.outputs
        return next((one for one in outputs if one.port.position == position), None)

    def floats(self, port: Port, numbers: list[int]) -> Iterator[Values] | None:
        if self.samples is None or not numbers or (column := self.samples.floats.get(port.position)) is None:
            return None
        return (column[number].reshape([dim or -1 for dim in port.shape]) for number in numbers)

    def targets(self, port: Port, numbers: list[int]) -> Iterator[Values]:
        assert self.samples is not None
        return (self.samples.data.target(port, number) for number in numbers)

    def example_output(self, port: Port) -> Sample | None:
        """Returns the exported model's output for the example, beside the float model's if that is known."""
        if (path := self.workload.expected.get(port.dst or "")) is None:
            return None
        given = real_values(port, path)
        exact = self.example.exact(port).reshape(given.shape) if port.position in self.example.files else None
        return Sample(given, None, exact)


def find(library: Library, options: Options, device_model: str | None) -> Evidence | None:
    """Finds the evidence of the job that has the name now. One that was only timed has no quality to keep."""
    with library.database.read() as connection:
        if "publish" not in options or not (
            name := published.find(connection, options["name"], options["publish"])
        ):
            return None
        job, ended = jobs.get(connection, name.job_id), runs.of_job(connection, name.job_id)
    if job.options.get("timing_only"):
        return None
    ended.sort(key=lambda run: not (run.device and run.device["model"] == device_model))
    quality = next((run.result["quality"] for run in ended if run.result), None)
    side = job.sides[0]
    return Evidence(library.artifacts.blobs, side, library.get(side.workload or ""), job.options, quality)


def check(holder: Evidence, ours: Evidence, judge: verdicts.Judge) -> list[Check]:
    name = f"{ours.options['name']}@{ours.options['publish']}"
    question = Question("holder", f"the outputs and scores with those of {name}", judge.on, "publishing")
    pair, lacks, falls, bounds = _Pair(holder, ours), [], [], []
    positions = [port.position for port in evaluation.boundary_of(holder.workload).outputs]
    for position in positions:
        by_targets = holder.has_targets(position)
        # A scenario has its user's own expected outputs, and a model's state is judged by what it leads to.
        is_free = not (holder.precision and ours.precision) or pair.is_state(position)
        if judge.is_bounded(position, "target" if by_targets else "float") or (is_free and not by_targets):
            continue
        if lack := pair.lack(position):
            lacks.append(lack)
        elif fall := pair.fall(position):
            falls.append(fall)
        else:
            continue
        bounds.append(f"NAME:{position}@target>=X" if ours.has_targets(position) else f"cosine:{position}>=X")
    if not bounds:
        return [question.held(f"Quality is no worse than that of {name}.")]
    cure = (
        f"If that is meant, state what it must reach with --require-score {bounds[0]!r}, or give --timing-only, or"
        " publish under another tag."
    )
    if falls:
        said = f"It may be worse than {name}, so it is not published. Beside that job, {'; '.join(falls)}."
        return [question.failed("below-holder", f"{said}{verdicts.cause(ours.side)} {cure}")]
    said = f"It cannot be held against {name}, so it is not published: {'; '.join(dict.fromkeys(lacks))}."
    return [question.not_made("less-evidence", f"{said} {cure}")]


class _Pair:
    def __init__(self, holder: Evidence, ours: Evidence) -> None:
        self._holder, self._ours = holder, ours
        shared = [key for key in holder.numbers if key in ours.numbers]
        self._theirs_at, self._ours_at = ([one.numbers[key] for key in shared] for one in (holder, ours))

    def is_state(self, position: int) -> bool:
        samples = self._holder.samples
        return samples is not None and any(port.position == position for port in samples.data.feeds.values())

    def lack(self, position: int) -> str | None:
        """Says what evidence the holder has that this job has not."""
        holder, ours = self._holder, self._ours
        theirs, own = holder.output(position), ours.output(position)
        if theirs is None or own is None or not graphs.fits(own.port.shape, theirs.port.shape):
            return f"that job's output {position} is missing here, or has another shape"
        if holder.has_targets(position) and not ours.has_targets(position):
            return f"that job was scored against targets for output {position}, and this one has none"
        has_dataset = holder.samples is not None and holder.side.samples_from in ("dataset", None)
        records = (evaluation.boundary_of(one.workload).record for one in (holder, ours))
        is_part = any(record and record.calibrated_by == "dataset" for record in records)
        least = _LEAST_SHARED_OF_A_PART if is_part else _LEAST_SHARED
        if has_dataset and len(self._ours_at) < least * len(holder.numbers):
            return f"only {len(self._ours_at)} of that job's {len(holder.numbers)} samples judge this one"
        if holder.has_targets(position):
            pairs = zip(
                holder.targets(theirs.port, self._theirs_at),
                ours.targets(own.port, self._ours_at),
                strict=True,
            )
            if not all(_is_near(a, b, 0) for a, b in pairs):
                return f"the targets of output {position} are not those that judged that job"
        elif self._floats(theirs.port, own.port) is None and not self._has_same_example:
            return (
                "the two have no input in common, neither in a data set nor as an example that is not blank"
            )
        return None

    def fall(self, position: int) -> str | None:
        theirs, own = self._holder.output(position), self._ours.output(position)
        assert theirs is not None and own is not None
        if self._holder.has_targets(position):
            return self._fall_on_targets(theirs, own)
        if self._has_changed(theirs.port, own.port):
            return f"{own.port} has changed for the same inputs, and no targets of both say whether for the better"
        return self._fall_from_float(theirs, own)

    def _floats(self, theirs: Port, own: Port) -> Iterator[tuple[Values, Values]] | None:
        a, b = self._holder.floats(theirs, self._theirs_at), self._ours.floats(own, self._ours_at)
        return None if a is None or b is None else zip(a, b, strict=True)

    @cached_property
    def _has_same_example(self) -> bool:
        """An example of zeros hides most weights and any swap of channels, so it counts only for the same files."""
        theirs, own = self._holder.example.input_values(), self._ours.example.input_values()
        # An exported folder has its example only as the workload stores it.
        is_blank = self._ours.example.is_blank or (own and all(evaluation.is_blank(one) for _, one in own))
        if is_blank and self._ours.side.source != self._holder.side.source:
            return False
        return len(theirs) == len(own) and all(
            _is_near(a, b, max(first.scale or 0, second.scale or 0))
            for (first, a), (second, b) in zip(theirs, own, strict=True)
        )

    @property
    def _has_same_samples(self) -> bool:
        return self._holder.numbers.keys() == self._ours.numbers.keys()

    def _examples(self, theirs: Port, own: Port) -> tuple[Sample, Sample] | None:
        a, b = self._holder.example_output(theirs), self._ours.example_output(own)
        return (a, b) if a and b and self._has_same_example else None

    def _has_changed(self, theirs: Port, own: Port) -> bool:
        """Float outputs decide where both have them, since they do not depend on the calibration."""
        likeness = Likeness()
        if (pairs := self._floats(theirs, own)) is None:
            if (examples := self._examples(theirs, own)) is None:
                return True
            a, b = examples
            if a.exact is not None and b.exact is not None:
                pairs = iter([(a.exact, b.exact)])
            else:
                likeness, pairs = Likeness((theirs.scale, own.scale)), iter([(a.device, b.device)])
        for pair in pairs:
            likeness.add(pair)
        return likeness.change is not None

    def _fall_on_targets(self, theirs: Output, own: Output) -> str | None:
        """A score moves by what the float model lost on the shared samples, and by what more quantising loses."""
        holder, ours, position = self._holder, self._ours, own.port.position
        shared = [
            one
            for one in ours.scores
            if one in holder.scores and (one.output, one.against) == (position, "target")
        ]
        moved = {one: ours.scores[one]["value"] - holder.scores[one]["value"] for one in shared}
        if (floats := self._floats(theirs.port, own.port)) is not None:
            is_sequence = bool(ours.side.subject.get("feed"))
            # Shared frames are the start of both sequences, but other shared samples need not be neighbours.
            taken = [one for one in shared if one.name != "tpsnr" or (is_sequence and len(self._ours_at) > 1)]
            tallies = [Tally(own, taken, ours.options.get("score_range")) for _ in "ab"]
            watches = [Watch(own, len(self._ours_at), is_sequence=is_sequence) for _ in "ab"]
            for pair, target in zip(floats, ours.targets(own.port, self._ours_at), strict=True):
                for values, tally, watch in zip(pair, tallies, watches, strict=True):
                    tally.add(sample := Sample(values, target, None))
                    watch.add(sample)
            if worse := verdicts.further_from_targets(watches[:1], watches[1:]):
                return worse
            for one in taken:
                before, after = (scores.mean(one.name, tally.values[one]) for tally in tallies)
                losses = [_loss(side.scores[one]) for side in (holder, ours)]
                moved[one] = after - before + (losses[1] - losses[0]) * (holder.precision == ours.precision)
        return self._fallen(moved)

    def _fall_from_float(self, theirs: Output, own: Output) -> str | None:
        """The model is the same, so only its quantisation can be worse. Another precision is the user's choice."""
        holder, ours = self._holder, self._ours
        if holder.precision != ours.precision:
            return None
        if ours.numbers and self._has_same_samples:
            shared = [one for one in ours.scores if one in holder.scores and one.output == own.port.position]
            if fallen := self._fallen(
                {one: ours.scores[one]["value"] - holder.scores[one]["value"] for one in shared}
            ):
                return fallen
        examples = self._examples(theirs.port, own.port)
        if examples is None or own.port.holds_classes or any(one.exact is None for one in examples):
            return None
        watches = [Watch(Output(own.port, True, False, False), 1) for _ in "ab"]
        for watch, sample in zip(watches, examples, strict=True):
            watch.add(Sample(sample.device, sample.exact, None))
        is_worse = verdicts.further_from_targets(watches[:1], watches[1:])
        return f"{own.port} is further from the float model's for the example input" if is_worse else None

    def _fallen(self, moved: dict[Asked, float]) -> str | None:
        said = []
        for one, change in moved.items():
            least = LEAST_EFFECTS[one.against][one.name]
            output = self._ours.output(one.output)
            if one.name in ("top1", "top5") and output and not output.picture:
                least = max(least, _FLIPS / len(self._ours_at))
            if (change if one.name in LOWER_IS_BETTER else -change) >= least:
                assert self._ours.quality is not None
                title = wording.score_title(self._ours.scores[one], self._ours.quality)
                said.append(f"{title} moved by {wording.score_number(one.name, change, '+')}")
        return ", ".join(said) or None


def _loss(score: Score) -> float:
    return 0.0 if score["float"] is None else score["value"] - score["float"]


def _is_near(a: Values, b: Values, step: float) -> bool:
    if a.shape != b.shape:
        return False
    first, second = a.astype("f8"), b.astype("f8")
    rounding = _FLOAT_ERROR * np.abs(first).max() if a.dtype.kind == "f" else 0
    return bool(np.abs(first - second).max() <= max(step, rounding))
