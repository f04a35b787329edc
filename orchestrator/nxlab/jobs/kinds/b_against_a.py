"""Holds B's outputs and scores against A's."""

from dataclasses import replace

from nxlab.documents import quality_wording, wording
from nxlab.documents.checks import Check, Question
from nxlab.documents.jobs import MetricVerdict
from nxlab.jobs.kinds.compare import check_of
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.quality import Judged
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import verdicts


def judge(session: Session, outcome: Outcome, a: Judged, b: Judged) -> Outcome:
    """Adds to the comparison's rows in place."""
    assert outcome.comparison is not None
    first, second = session.sides
    if (first.dataset_files, first.subject.get("feed")) != (second.dataset_files, second.subject.get("feed")):
        return outcome
    rows = list(
        verdicts.compared(
            a.each,
            b.each,
            session.device,
            is_example=not second.dataset_files,
            is_sequence=bool(second.subject.get("feed")),
            are_identical=bool(a.chunks and b.chunks and a.chunks.digest() == b.chunks.digest()),
        )
    )
    outcome.comparison["results"] += rows
    return replace(outcome, checks=[*outcome.checks, *(_score_check(session, row) for row in rows)])


def _score_check(session: Session, row: MetricVerdict) -> Check:
    question = Question(row["metric"], f"B's {wording.metric_name(row)} with A's", "the samples")
    cure = "The samples are too few to settle it. Give a larger --dataset."
    return check_of(row, question, quality_wording.fall(row), cure, verdicts.cause(session.sides[1]))
