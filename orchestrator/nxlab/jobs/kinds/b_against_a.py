"""Judges B's outputs and scores against A's. Outputs that changed are judged by their scores against targets."""

import filecmp
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from nxlab.documents.checks import OUTPUTS, QUALITY, Check, Question, Verdict
from nxlab.documents.jobs import MetricVerdict
from nxlab.errors import InputError
from nxlab.jobs.kinds import equal_inputs
from nxlab.jobs.kinds.compare import check_of
from nxlab.jobs.kinds.equal_inputs import Launches, Pair
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.quality import Judged
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import evaluation, verdicts
from nxlab.jobs.quality.kept_outputs import Chunks
from nxlab.quality import outputs
from nxlab.quality.likeness import Likeness
from nxlab.quality.output_values import real_values
from nxlab.report import wording
from nxlab.stats.sequential import worst
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import Column
from nxlab.workloads.ports import Port

_Both = tuple[Values, Values]

_COMPARED = "B's outputs with A's"
_MOST_NAMED = 3
_OPT_OUT = "or compare speed alone with --timing-only"


@dataclass
class Changes:
    samples: int
    inputs: str  # what the samples are
    changed: dict[int, str] = field(default_factory=dict)  # a sentence for each, by B's position
    unpaired: list[str] = field(default_factory=list)  # sentences on outputs that no score can answer for
    likeness: dict[int, Likeness] = field(default_factory=dict)  # of those whose values were compared

    def compare(self, pair: Pair, samples: Iterator[tuple[_Both, _Both | None]]) -> None:
        a, b = pair
        likeness = Likeness((a.scale, b.scale), a.is_index)
        for device, floats in samples:
            if device[0].shape != device[1].shape:
                said = [arrays.describe(one.shape) for one in device]
                self.unpaired.append(f"B's {b} is {said[1]}, and A's is {said[0]}.")
                return
            likeness.add(
                device, floats if floats and {one.size for one in floats} == {device[0].size} else None
            )
        self.likeness[b.position] = likeness
        if likeness.change:
            self.changed[b.position] = f"B's {b} {likeness.change}."


def _pairs(session: Session, changes: Changes) -> list[Pair]:
    a, b = map(evaluation.boundary_of, session.workloads)
    pairs = equal_inputs.paired(a, b, lambda boundary: boundary.outputs)
    for at, (boundary, said) in enumerate(((a, "B lacks A's {}."), (b, "B has {}, which A lacks."))):
        kept = {pair[at].uid for pair in pairs}
        changes.unpaired += [said.format(port) for port in boundary.outputs if port.uid not in kept]
    return pairs


def on_samples(session: Session, a: Chunks, b: Chunks) -> Changes:
    changes = Changes(b.samples, f"{wording.count(b.samples, 'sample')} of {session.sides[1].dataset_name}")
    for pair in _pairs(session, changes):
        x, y = (port.position for port in pair)
        if str(x) not in a.kept[0].forms or str(y) not in b.kept[0].forms:
            if not _are_the_same_program(session):
                changes.unpaired.append(f"nxlab cannot read the format of {pair[1]} for a data set.")
            continue
        own, other = _float_column(session, 0, x), _float_column(session, 1, y)
        changes.compare(
            pair,
            (
                ((a.read(x, n), b.read(y, n)), (own[n], other[n]) if own and other else None)
                for n in range(b.samples)
            ),
        )
    return changes


def _float_column(session: Session, side: int, position: int) -> Column | None:
    name = f"output_{position}.npy"
    blob = session.sides[side].float_files.get(name)
    return Column(name, arrays.open_npy(session.artifacts.blobs.path(blob), name)) if blob else None


def on_launches(session: Session, launches: Launches) -> Changes:
    lent = f"A's own inputs, which B took for {', '.join(launches.lent[:10])}"
    changes = Changes(1, lent if launches.lent else "the workloads' own inputs")
    pairs = _pairs(session, changes)
    if not (pairs or changes.unpaired or _are_the_same_program(session)):
        changes.unpaired.append("Neither side saves an output. Give one a `dst`.")
    for pair in pairs:
        a, b = pair
        own, other = launches.a.outputs / (a.dst or ""), launches.b.outputs / (b.dst or "")
        floats = None if launches.lent or launches.misfits else _example_floats(session, pair)
        try:
            changes.compare(pair, iter([((real_values(a, own), real_values(b, other)), floats)]))
        except InputError:  # its format is unknown, or it is missing
            if not (own.is_file() and other.is_file() and filecmp.cmp(own, other, shallow=False)):
                changes.changed[b.position] = f"B's {b} is not A's, byte for byte."
        if b.position in changes.changed and not floats and _is_as_a_expects(session, pair, other):
            del changes.changed[b.position]
    if changes.changed or changes.unpaired:
        changes.unpaired += [f"The inputs could not be made equal: {why}" for why in launches.misfits]
    return changes


def _example_floats(session: Session, pair: Pair) -> _Both | None:
    own, other = (_example_float(session, position, port) for position, port in enumerate(pair))
    return None if own is None or other is None else (own, other)


def _example_float(session: Session, position: int, port: Port) -> Values | None:
    workload = session.workloads[position]
    record = (boundary := evaluation.boundary_of(workload)).record
    # The expected outputs are dropped when an input is changed, and then these do not hold either.
    if record is None or port.dst not in workload.expected:
        return None
    if saved := session.sides[position].export_files.get(evaluation.example_float(boundary, port)):
        return real_values(port.as_real(), session.artifacts.blobs.path(saved))
    return real_values(port, workload.expected[port.dst]) if record.precision.startswith("fp") else None


def _is_as_a_expects(session: Session, pair: Pair, path: Path) -> bool:
    """Says whether B's output would pass as A's, since A's own tolerance says what rounding can explain."""
    workload, dst = session.workloads[0], pair[0].dst or ""
    if dst not in workload.expected or not equal_inputs.are_stored_alike(*pair):
        return False
    return outputs.check_one(path, dst, workload.expected[dst], workload.info)["passed"] is True


def _are_the_same_program(session: Session) -> bool:
    a, b = session.sides
    return (a.workload, a.runner) == (b.workload, b.runner)


def judge(session: Session, outcome: JudgedRun, a: Judged, b: Judged) -> JudgedRun:
    """Adds to the comparison's rows in place."""
    assert outcome.comparison is not None
    found = _changes(session, outcome.equal_inputs, a, b)
    rows = [_settled(row, found) for row in _score_rows(session, a, b)]
    checks = [_score_check(session, row) for row in rows]
    if found:
        row, check = _outputs(session, found, rows)
        rows, checks = [*rows, row], [check, *checks]
    elif equal_inputs.are_compared(session):
        why = "B's outputs were not compared with A's, as a side gave none for the samples."
        checks.append(Question(OUTPUTS, _COMPARED, "nothing").not_made("not-compared", why))
    if (doubt := session.sides[1].samples_doubt) and not session.options.get("timing_only"):
        checks.append(Question(QUALITY, "B's dataset() with A's", "both").not_made("other-samples", doubt))
    outcome.comparison["results"] += rows
    return replace(outcome, checks=[*outcome.checks, *checks])


def _changes(session: Session, launches: Launches | None, a: Judged, b: Judged) -> Changes | None:
    if launches:
        return on_launches(session, launches)
    if equal_inputs.are_compared(session) and a.chunks and b.chunks:
        return on_samples(session, a.chunks, b.chunks)
    return None


def _score_rows(session: Session, a: Judged, b: Judged) -> Iterator[MetricVerdict]:
    first, second = session.sides
    if session.options.get("timing_only") and not evaluation.asks_for_scores(session.options):
        return
    if (first.dataset_files or second.dataset_files) and not equal_inputs.share_samples(session):
        return
    yield from verdicts.compared(
        a.each,
        b.each,
        session.device,
        is_example=not second.dataset_files or second.samples_from == "example",
        is_sequence=bool(second.subject.get("feed")),
        are_identical=bool(a.chunks and b.chunks and a.chunks.digest() == b.chunks.digest()),
    )


def _settled(row: MetricVerdict, found: Changes | None) -> MetricVerdict:
    """Scores need no samples to spare for an output that is the same, and less rounding is not a better model."""
    verdict, likeness = row["verdict"], found.likeness.get(row["output"]) if found else None
    if verdict == "improved" and row["against"] == "float":
        verdict = "same"
    elif likeness and likeness.change is None:
        is_settled = likeness.is_alike or (verdict == "inconclusive" and likeness.is_comparable)
        verdict = "same" if is_settled else verdict
    elif (
        likeness
        and row["against"] == "target"
        and None in row["difference_interval"]
        and verdict != "regressed"
    ):
        verdict = "inconclusive"  # one sample says nothing of the next
    return {**row, "verdict": verdict}


def _score_check(session: Session, row: MetricVerdict) -> Check:
    side = session.sides[1]
    samples = (
        f"{wording.count(row['launches'], 'sample')} of {side.dataset_name}"
        if side.dataset_files
        else "the example input"
    )
    question = Question(row["metric"], f"B's {wording.metric_name(row)} with A's", samples)
    cure = "The samples are too few to settle it. Give a larger --dataset."
    return check_of(row, question, wording.fall(row), cure, verdicts.cause(side))


def _outputs(session: Session, found: Changes, rows: list[MetricVerdict]) -> tuple[MetricVerdict, Check]:
    in_float = any(one.has_floats for one in found.likeness.values())
    question = Question(OUTPUTS, f"{_COMPARED}, on the device{' and in float' * in_float}", found.inputs)
    scored = [row for row in rows if row["against"] == "target"]
    # What is fed back shows in the scores of the other outputs.
    answered = {row["output"] for row in scored} | (_fed(session) if scored else set())
    unanswered = [said for position, said in found.changed.items() if position not in answered]
    said = _listed([*found.unpaired, *unanswered, *found.changed.values()])
    verdict: Verdict = worst([row["verdict"] for row in scored]) if scored and found.changed else "same"
    if verdict == "regressed":
        check = question.failed("regressed", said)
    elif found.unpaired:
        verdict = "inconclusive"
        cure = f"Scores cannot judge that. If it is meant, publish B under another tag, {_OPT_OUT}."
        check = question.not_made("outputs-changed", f"{said} {cure}")
    elif unanswered:
        verdict = "inconclusive"
        cure = f"No targets tell whether that is better or worse. Give a --dataset with targets for it, {_OPT_OUT}."
        check = question.not_made("outputs-changed", f"{said} {cure}")
    elif verdict == "inconclusive":
        cure = "The samples are too few to tell whether that is better or worse. Give a larger --dataset."
        check = question.not_made("outputs-changed", f"{said} {cure}")
    elif found.changed:
        check = question.held(
            f"{said} Against the targets, B is {'better' if verdict == 'improved' else 'as good'}.", verdict
        )
    elif _prove_nothing(session, found):
        verdict = "inconclusive"
        cure = f"Give a --dataset on which the outputs vary, {_OPT_OUT}."
        said = f"Each output of A is one value for {found.inputs}, so a broken model could give the same."
        check = question.not_made("weak-samples", f"{said} {cure}")
    elif blank := _blank_input(session):
        verdict = "inconclusive"
        cure = f"Give a --dataset, or export both with an example that varies, {_OPT_OUT}."
        said = (
            f"A's {blank} is one value throughout, so swapped channels or lost weights could give the same."
        )
        check = question.not_made("weak-samples", f"{said} {cure}")
    else:
        check = question.held("B's outputs are A's, within rounding.", "same")
    largest = max((one.largest for one in found.likeness.values()), default=math.nan)
    row: MetricVerdict = {
        "device_model": session.device["model"],
        "virtual": session.device["virtual"],
        "metric": "outputs",
        "verdict": verdict,
        "ratio": None,
        "interval": [None, None],
        "a": None,
        "b": None,
        "launches": found.samples,
        "samples": [[], []],
        "changed": bool(found.changed or found.unpaired),
        "largest_difference": largest if math.isfinite(largest) else None,
    }
    return row, check


def _prove_nothing(session: Session, found: Changes) -> bool:
    """An empty mask, or one class, is the same for most models. A scenario's own inputs are its user's choice."""
    a, b = session.workloads
    is_flat = bool(found.likeness) and all(one.is_flat for one in found.likeness.values())
    return is_flat and a.hash != b.hash and all(evaluation.boundary_of(one).record for one in (a, b))


def _blank_input(session: Session) -> Port | None:
    """Two models get noise in its place. An exported folder has no float model, and its ranges may not fit noise."""
    a, b = session.workloads
    if a.hash == b.hash or equal_inputs.share_samples(session) or not evaluation.boundary_of(a).is_model:
        return None
    inputs = evaluation.Example.of(session.artifacts.blobs, session.sides[0], a).input_values()
    return next((port for port, values in inputs if evaluation.is_blank(values)), None)


def _fed(session: Session) -> set[int]:
    data = evaluation.fitted(session.artifacts.blobs, session.sides[1], session.workloads[1])
    return {port.position for port in data.feeds.values()}


def _listed(sentences: list[str]) -> str:
    distinct = list(dict.fromkeys(sentences))
    more = f" So it is with {len(distinct) - _MOST_NAMED} more." if distinct[_MOST_NAMED:] else ""
    return " ".join(distinct[:_MOST_NAMED]) + more
