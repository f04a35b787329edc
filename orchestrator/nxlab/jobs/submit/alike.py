"""Has both sides of a comparison exported alike, so that a difference between them is the models' own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from nxlab.documents.export import ASKED_AS, Backend
from nxlab.jobs.quality import evaluation
from nxlab.jobs.states import with_timing_only
from nxlab.jobs.submit.subjects import Subjects
from nxlab.spec.options import Options, Subject
from nxlab.store.records import Side
from nxlab.workloads import program
from nxlab.workloads.dataset_sources import FOLDER
from nxlab.workloads.scenario import CALIBRATED, PROGRAM

_CALIBRATING = ("calibration", "dataset", "feed")


def on_one_backend(subjects: Subjects, sides: Sequence[Side]) -> list[Side]:
    """A model that states no backend takes the other side's. NX against a CPU would hide any regression.

    So would all the cores against one, so it also takes the threads that an exported side has kept.
    """
    leader = next((side for side in sides if side.workload or "backend" in side.subject), None)
    if leader is None or leader.backend == "nx":
        return list(sides)
    taken: Subject = {"backend": leader.backend}
    if leader.workload and "threads" not in leader.subject:
        files = subjects.library.get(leader.workload).files
        if threads := program.stored(files[PROGRAM].path).threads:
            taken["threads"] = threads
    return [
        side
        if side.workload or taken.keys() <= side.subject.keys() or _states_another(side, leader.backend)
        else subjects.resolve({**taken, **side.subject})
        for side in sides
    ]


def _states_another(side: Side, backend: Backend) -> bool:
    return side.subject.get("backend", backend) != backend


@dataclass(frozen=True)
class Alike:
    subjects: Subjects
    options: Options

    def next_export(self, sides: Sequence[Side]) -> tuple[int, Side] | None:
        """Returns a side that has to be exported, or exported again, with its `model` saying how."""
        if waiting := [at for at, side in enumerate(sides) if side.workload is None]:
            at = max(waiting, key=lambda at: self._may_state_precision(sides[at]))
            model = self._at_precision_of(sides[at], sides[1 - at]) if sides[1:] else None
            return at, replace(sides[at], model=model or sides[at].model)
        steps = [self._at_precision_of]
        is_partial = any(side.left_out for side in sides)
        if not (is_partial or with_timing_only(self.options, sides).get("timing_only")):
            steps += [self._with_data_of, self._on_example_of]
        for step in steps if sides[1:] else ():
            for at in (1, 0):
                if (model := step(sides[at], sides[1 - at])) and model != sides[at].model:
                    return at, replace(sides[at], model=model, workload=None, export=None, export_files={})
        return None

    def _may_state_precision(self, side: Side) -> bool:
        """Guesses, only so that the side which decides is exported first."""
        assert side.model
        upload = side.model["upload"]
        if side.model.keys() & {"precision", "default_precision"} or not upload["entry"].endswith(".py"):
            return "precision" in side.model or "default_precision" in side.model
        return (
            b"PRECISION"
            in self.subjects.blobs.file(upload["files"][upload["entry"]], side.name).path.read_bytes()
        )

    def _at_precision_of(self, side: Side, other: Side) -> Subject | None:
        if not (side.model and other.workload and _follows(side)) or (_follows(other) and side.workload):
            return None
        record = evaluation.boundary_of(self.subjects.library.get(other.workload)).record
        precision = ASKED_AS.get(record.precision) if record else None
        if precision in (None, side.model.get("default_precision", "int8")):
            return None
        return cast(Subject, {**side.model, "default_precision": precision})

    def _with_data_of(self, side: Side, other: Side) -> Subject | None:
        """An earlier job's model is calibrated anew if this job's options calibrated the other otherwise."""
        if "upload" in side.subject or "upload" not in other.subject or not _calibrated_by(other):
            return None
        if not (side.model and side.export and side.export["calibration_samples"]):
            return None
        if side.export_files.get(CALIBRATED) == other.export_files[CALIBRATED]:
            return None
        given = {key: value for key, value in other.subject.items() if key in _CALIBRATING and value}
        had = {key: value for key, value in side.model.items() if key in _CALIBRATING and value}
        if had == given and _calibrated_by(side):
            return None
        kept = {key: value for key, value in side.model.items() if key not in _CALIBRATING}
        pinned = {"precision": side.export["precision"], "toolchain": side.export["toolchain"]["name"]}
        # A scenario's models may each have their own.
        return cast(Subject, kept | given | ({} if "graphs" in side.export else pinned))

    def _on_example_of(self, side: Side, other: Side) -> Subject | None:
        """Where nothing but its example would calibrate each side, one example calibrates both."""
        if not (side.model and "upload" in side.subject and side.workload and other.workload):
            return None
        theirs = evaluation.saved(other, evaluation.EXAMPLE_FOLDER, "input")
        if {_calibrated_by(side), _calibrated_by(other)} != {"example"} or "calibration" in side.model:
            return None
        boundaries = (
            evaluation.boundary_of(self.subjects.library.get(one)) for one in (other.workload, side.workload)
        )
        if theirs == evaluation.saved(
            side, evaluation.EXAMPLE_FOLDER, "input"
        ) or not evaluation.takes_inputs_of(*boundaries):
            return None
        example = {"name": f"the example input of {other.name}", "entry": FOLDER, "files": theirs}
        return cast(Subject, {**side.model, "calibration": example})


def _follows(side: Side) -> bool:
    """Says whether the side is a model that states no precision, as far as is known yet."""
    is_stated = side.export is not None and side.export["precision_stated"]
    is_open = side.model is not None and not side.subject.keys() & {"precision", "default_precision"}
    return is_open and "upload" in side.subject and not is_stated


def _calibrated_by(side: Side) -> str | None:
    return side.export["calibrated_by"] if side.export else None
