"""What `nxlab bisect` found."""

from typing import Literal

from typing_extensions import TypedDict

from nxlab.documents.jobs import MetricVerdict
from nxlab.documents.lab import Document


class BisectStep(TypedDict):
    commit: str
    against: str  # the good commit or, in the last check, the parent
    job: str | None  # null where no job could be made, or none was needed
    verdict: Literal["regressed", "same", "improved", "inconclusive", "skipped"]
    note: str | None  # why it was skipped or undecided, or whose answer it shares


class Bisection(Document):
    culprit: str | None  # null where there is no change, or several candidates
    candidates: list[str]  # oldest first
    steps: list[BisectStep]  # the first compares the two ends
    change: list[MetricVerdict]  # what got worse between the two ends
    titles: dict[str, str]  # of the candidates and of the steps' commits
