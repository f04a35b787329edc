"""Judges B's outputs and scores against A's. Outputs that changed are judged by their scores against targets."""

import math
from collections.abc import Iterator
from dataclasses import replace

from nxlab.documents.checks import OUTPUTS, QUALITY, Check, Question
from nxlab.documents.jobs import MetricVerdict, Verdict
from nxlab.jobs.kinds import changes, equal_inputs
from nxlab.jobs.kinds.changes import Changes
from nxlab.jobs.kinds.compare import check_of
from nxlab.jobs.kinds.equal_inputs import Launches
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.quality import Judged
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import evaluation, verdicts
from nxlab.report import wording
from nxlab.stats.sequential import worst

_COMPARED = "B's outputs with A's"
_MOST_NAMED = 3
_OPT_OUT = "or compare speed alone with --timing-only"


def judge(session: Session, outcome: Outcome, a: Judged, b: Judged) -> Outcome:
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
        return changes.on_launches(session, launches)
    if equal_inputs.are_compared(session) and a.chunks and b.chunks:
        return changes.on_samples(session, a.chunks, b.chunks)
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


def _fed(session: Session) -> set[int]:
    data = evaluation.fitted(session.artifacts.blobs, session.sides[1], session.workloads[1])
    return {port.position for port in data.feeds.values()}


def _listed(sentences: list[str]) -> str:
    distinct = list(dict.fromkeys(sentences))
    more = f" So it is with {len(distinct) - _MOST_NAMED} more." if distinct[_MOST_NAMED:] else ""
    return " ".join(distinct[:_MOST_NAMED]) + more
