"""The states that rows hold. Their values are stored and served, so they never change."""

from enum import StrEnum


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PASSED = "passed"
    PARTIAL = "partial"
    FAILED = "failed"
    ERROR = "error"
    CANCELLED = "cancelled"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    CANCELLED = "cancelled"
    NOT_RUN = "not-run"


class AttemptState(StrEnum):
    RUNNING = "running"  # it holds its device
    JUDGING = "judging"
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    CANCELLED = "cancelled"
    DEFERRED = "deferred"  # it never started, through nobody's fault


class Condition(StrEnum):
    """What the last probe of a device showed."""

    READY = "ready"
    HELD = "held"
    NEEDS_ATTENTION = "needs-attention"
    IN_USE_ELSEWHERE = "in-use-elsewhere"
    OFFLINE = "offline"


class RegressionState(StrEnum):
    UNCONFIRMED = "unconfirmed"
    CONFIRMED = "confirmed"
    ACCEPTED = "accepted"
    DISMISSED = "dismissed"
    RECOVERED = "recovered"
    CLEARED = "cleared"
    RETIRED = "retired"


class CellOutcome(StrEnum):
    """What a night made of one cell on one device. The worst comes first."""

    WRONG_OUTPUT = "wrong-output"
    FAILED = "failed"
    OVER_BUDGET = "over-budget"
    NOT_RUN = "not-run"
    CANCELLED = "cancelled"
    PASSED = "passed"


UNFINISHED_JOBS = (JobState.QUEUED, JobState.RUNNING)
UNFINISHED_RUNS = (RunState.QUEUED, RunState.RUNNING)
UNFINISHED_ATTEMPTS = (AttemptState.RUNNING, AttemptState.JUDGING)
