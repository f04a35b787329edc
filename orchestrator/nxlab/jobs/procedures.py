"""What each kind of job does with a device, and how that is judged."""

from collections.abc import Callable
from dataclasses import dataclass

from nxlab.jobs import comparison, profile
from nxlab.jobs.measurement import Outcome
from nxlab.jobs.session import Session


@dataclass(frozen=True)
class Procedure:
    launch: Callable[[Session], object]  # holds the device, so does as little else as it can
    judge: Callable[[Session], Outcome]


PROCEDURES = {
    "run": Procedure(profile.launch, profile.judge),
    "compare": Procedure(comparison.launch, comparison.judge),
}
