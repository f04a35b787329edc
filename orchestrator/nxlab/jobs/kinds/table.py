"""The kinds of job that take a device: what each launches, and how that is judged."""

from collections.abc import Callable
from dataclasses import dataclass

from nxlab.documents.jobs import JobKind
from nxlab.jobs.kinds import compare, quality, run
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.session import Session


@dataclass(frozen=True)
class Kind:
    launch: Callable[[Session], object]  # holds the device, so does as little else as it can
    judge: Callable[[Session], Outcome]


def _scored(kind: Kind) -> Kind:
    def launch(session: Session) -> None:
        kind.launch(session)
        quality.launch(session)

    return Kind(launch, lambda session: quality.judge(session, kind.judge(session)))


KINDS: dict[JobKind, Kind] = {
    "run": _scored(Kind(run.launch, run.judge)),
    "compare": _scored(Kind(compare.launch, compare.judge)),
}
