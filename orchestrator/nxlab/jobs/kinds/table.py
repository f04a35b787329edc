"""Lists the kinds of job that take a device, with what each launches and how that is judged."""

from collections.abc import Callable
from dataclasses import dataclass

from nxlab.documents.jobs import JobKind
from nxlab.jobs.kinds import b_against_a, compare, quality, run
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.session import Session


@dataclass(frozen=True)
class Kind:
    launch: Callable[[Session], object]  # holds the device, so does as little else as it can
    judge: Callable[[Session], JudgedRun]


def _scored(kind: Kind) -> Kind:
    def launch(session: Session) -> None:
        kind.launch(session)
        quality.launch(session)

    def judge(session: Session) -> JudgedRun:
        outcome, sides = quality.judge(session, kind.judge(session))
        return b_against_a.judge(session, outcome, *sides) if outcome.comparison else outcome

    return Kind(launch, judge)


KINDS: dict[JobKind, Kind] = {
    "run": _scored(Kind(run.launch, run.judge)),
    "compare": _scored(Kind(compare.launch, compare.judge)),
}
