"""A partly delegated model on `nx` is measured by its partitions. Nothing here lets that pass for the whole model."""

from collections.abc import Iterator, Sequence

from nxlab.documents.checks import QUALITY, Check, Need, Question
from nxlab.errors import Fault, LabError
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import evaluation, verdicts
from nxlab.report import wording
from nxlab.store.records import Side

CODE = "partial-delegation"
CURE = "To measure the whole model, give --backend nx+cpu."


def require_comparable(sides: Sequence[Side]) -> None:
    """A side that leaves more to the CPU would look faster for it."""
    if len({tuple(side.operators_left_out) for side in sides}) > 1:
        said = [
            f"{letter} {f'leaves out {wording.left_out(side.left_out)}' if side.left_out else 'is the whole model'}"
            for letter, side in zip("AB", sides, strict=True)
        ]
        message = f"A partly delegated model's time on nx is not the whole model's: {', and '.join(said)}."
        raise LabError(Fault.WORKLOAD, CODE, f"{message} {CURE}")


def checks(session: Session, position: int, whose: str) -> Iterator[Check]:
    side, options = session.sides[position], session.options
    if not side.left_out or position < len(session.sides) - 1:
        return
    is_asked = evaluation.asks_for_scores(options)
    if options.get("timing_only") and not is_asked:
        return
    # A night, a comparison and a data set each expect the model to be judged.
    is_expected = is_asked or whose or session.suite or "dataset" in side.subject
    need: Need = "pass" if is_expected else "publishing"
    said = f"Quality not judged. The device does not run the whole model{whose}. {CURE}"
    question = Question(QUALITY, "the model's outputs with the float model's", "nothing", need)
    yield question.not_made(CODE, said + " For its partitions alone, give --timing-only." * (not is_asked))
    record = evaluation.record_of(session.workloads[position])
    if record and record.example_judges and not options.get("timing_only"):
        cosines = {at: one.cosine or 0.0 for at, one in enumerate(record.against_float or ())}
        yield from verdicts.Judge(side, {}, [], 1, "the example input", whose).recorded(cosines)
