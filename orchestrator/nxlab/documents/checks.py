"""Everything that judges a run makes checks, and `decide` alone turns them into an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from typing_extensions import TypedDict

CheckResult = Literal["held", "failed", "not-made"]
# What is withheld unless the check holds. What a pass needs, publishing needs too.
Need = Literal["pass", "publishing", "nothing"]
Whose = Literal["input", "workload", "device", "host", "lab"]
Verdict = Literal["regressed", "inconclusive", "improved", "same"]

REGRESSED, IMPROVED = "regressed", "improved"  # the codes that a comparison's verdict is read from
# The names of checks that other code looks for. A comparison's other checks are named after their metrics.
EXPECTED, QUALITY, OUTPUTS = "expected", "quality", "outputs"
_OF_ANY_MEASUREMENT = (EXPECTED, "sustain", "capture")
# Messages with these codes may quote a log.
QUOTING = (
    *("runner-failed", "crash", "broken-runner", "storage", "start-refused", "log-lost"),
    *("bad-toolchain", "image-build-failed", "internal"),
)


class Error(TypedDict):
    kind: Whose
    code: str
    message: str


class Check(TypedDict):
    name: str  # its subject: expected, quality, budget, outputs (B's against A's), latency, a score, ...
    compared: str  # what with what, such as "output 0 on the device with the float model's"
    samples: str  # on what, such as "the example input" or "32 samples of val.npz"
    result: CheckResult
    needed_for: Need
    kind: Whose  # whose fault it is, unless it held
    code: str
    message: str  # whole sentences: what was found, and the cure unless it held


@dataclass(frozen=True)
class Question:
    """A question is a check that has yet to be answered."""

    name: str
    compared: str
    samples: str
    needed_for: Need = "pass"

    def held(self, message: str, code: str = "held") -> Check:
        return self._answer("held", "workload", code, message)

    def failed(self, code: str, message: str, kind: Whose = "workload") -> Check:
        return self._answer("failed", kind, code, message)

    def not_made(self, code: str, message: str, kind: Whose = "workload") -> Check:
        return self._answer("not-made", kind, code, message)

    def _answer(self, result: CheckResult, kind: Whose, code: str, message: str) -> Check:
        return {
            "name": self.name,
            "compared": self.compared,
            "samples": self.samples,
            "result": result,
            "needed_for": self.needed_for,
            "kind": kind,
            "code": code,
            "message": message,
        }


@dataclass(frozen=True)
class Decision:
    error: Error | None  # without one, the run's state is `passed`
    verdict: Verdict | None  # of a comparison


def decide(checks: Sequence[Check], *, comparing: bool = False, publishing: bool = False) -> Decision:
    """A needed check that failed fails the run. So does one that could not be made, except that it leaves a
    comparison inconclusive. A fault of the lab's counts only if the workload has none, since it leads to a retry.
    """
    needed = ("pass", "publishing") if publishing else ("pass",)
    unmet = [one for one in checks if one["needed_for"] in needed and one["result"] != "held"]
    fatal = [one for one in unmet if one["result"] == "failed" or not comparing or not _is_own(one)]
    fatal = sorted([one for one in fatal if _is_own(one)] or fatal, key=lambda one: one["result"] != "failed")
    error: Error | None = None
    if fatal:
        # What may quote a log starts a new line, since a viewer is shown only the first.
        gaps = {one["message"]: "\n" if one["code"] in QUOTING else " " for one in fatal}
        said = "".join(gap + message for message, gap in gaps.items())[1:]
        error = {"kind": fatal[0]["kind"], "code": fatal[0]["code"], "message": said}
    if not comparing:
        return Decision(error, None)
    if any(one["code"] == REGRESSED for one in fatal) and fatal[0]["code"] != "wrong-output":
        return Decision(error, "regressed")
    counted = [one["code"] for one in checks if one["needed_for"] in needed]
    if unmet or not counted:
        return Decision(error, "inconclusive")
    return Decision(None, "improved" if IMPROVED in counted else "same")


def narrowed(checks: Sequence[Check], metrics: Sequence[str]) -> list[Check]:
    """A job that is after some metrics needs only their checks, and those without which no measurement counts."""
    kept = (*metrics, *_OF_ANY_MEASUREMENT)
    return [one if one["name"] in kept else {**one, "needed_for": "nothing"} for one in checks]


def _is_own(check: Check) -> bool:
    return check["kind"] in ("workload", "input")
