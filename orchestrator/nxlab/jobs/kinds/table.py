"""What each kind of job does with a device, and how that is judged."""

from collections.abc import Callable
from dataclasses import dataclass

from nxlab.jobs.kinds import compare, run
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.session import Session


@dataclass(frozen=True)
class Procedure:
    launch: Callable[[Session], object]  # holds the device, so does as little else as it can
    judge: Callable[[Session], Outcome]


PROCEDURES = {
    "run": Procedure(run.launch, run.judge),
    "compare": Procedure(compare.launch, compare.judge),
}
