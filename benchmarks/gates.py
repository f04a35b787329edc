"""Counts the damaged models that the gate stops, and the harmless edits that it lets through.

Each edit goes through `nxlab compare NAME@main EDITED` and `nxlab submit EDITED --publish`, with no option but the
device, on a virtual device with scripted timings and real outputs. It needs Docker.
"""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from gates_cases import BASELINES, CASES, HARMLESS, MODELS, Case, source_of

from nxlab.readings import costs
from support.lab import LabFolder

_COSTS = [metric.name for metric in costs()]
_DEVICE = ("--device", "kind=virtual")
_SETTINGS = (
    "mlia = false\n[export]\nspare = false\n"  # neither decides anything, and both take the same cores
)


@dataclass(frozen=True)
class Answer:
    exit_code: int
    said: str  # the code of what stopped it, or else the verdict or the state
    message: str
    # It failed for anything but its costs: damage that adds an operator is not caught by costing cycles.
    is_faulted: bool


@dataclass(frozen=True)
class Result:
    case: Case
    compared: Answer
    submitted: Answer
    is_published: bool

    @property
    def is_right(self) -> bool:
        passes = [self.compared.exit_code == 0, self.submitted.exit_code == 0, self.is_published]
        if self.case.kind == HARMLESS:
            return all(passes)
        return not any(passes) and self.compared.is_faulted and self.submitted.is_faulted


class Gate:
    """A lab with a scripted device, in which each model is published as NAME@main when a case first needs it."""

    def __init__(self, lab: LabFolder, folder: Path) -> None:
        self._lab, self._folder = lab, folder
        self._published: set[str] = set()

    def run(self, case: Case, *more: str) -> Result:
        """The benchmark gives no `more`, which are options for the edited model's commands."""
        name, options = case.baseline, (*_DEVICE, *BASELINES[case.baseline].options)
        # Each case publishes over a tag of its own, so that one that passes does not move the others' baseline.
        for tag in ("main", case.name) if name not in self._published else (case.name,):
            self._lab.run("submit", self._write(name), "--name", name, "--publish", tag, *options)
        self._published.add(name)
        holder, path = self._holder(name, case.name), self._write(name, case)
        compared = self._ask("compare", f"{name}@main", path, *options, *more)
        submitted = self._ask("submit", path, "--name", name, "--publish", case.name, *options, *more)
        return Result(case, compared, submitted, self._holder(name, case.name) != holder)

    def _write(self, baseline: str, case: Case | None = None) -> Path:
        file = BASELINES[baseline].file
        (folder := self._folder / (case.name if case else baseline)).mkdir(parents=True, exist_ok=True)
        shutil.copy(MODELS / f"{file}.pt", folder)
        (path := folder / f"{file}.py").write_text(source_of(baseline, case))
        return path

    def _holder(self, name: str, tag: str) -> str:
        names = self._lab.client.published()["published"]
        return str(next(one["job"] for one in names if (one["name"], one["tag"]) == (name, tag)))

    def _ask(self, *arguments: object) -> Answer:
        ended = self._lab.run(*arguments, "--json", code=None)
        job = json.loads(ended.stdout)
        error, needs = job["error"], ("pass", "publishing") if "--publish" in arguments else ("pass",)
        if error and error["kind"] not in ("workload", "input"):  # a lab that broke down has caught nothing
            raise RuntimeError(error["message"])
        if not job.get("runs"):
            return Answer(ended.returncode, error["code"], error["message"], is_faulted=True)
        checks = [one for run in job["runs"] for one in run["checks"] if one["needed_for"] in needs]
        unmet = [one for one in checks if one["result"] != "held" and one["name"] not in _COSTS]
        unmet.sort(key=lambda one: one["result"] != "failed")
        said = unmet[0]["code"] if unmet else job["verdict"] or job["state"]
        return Answer(ended.returncode, said, " ".join(one["message"] for one in unmet), bool(unmet))


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Gate]:
    with LabFolder(folder / "lab", _SETTINGS) as lab:
        lab.run("virtual", "up", 1, "--script", "latency_ms=4")
        yield Gate(lab, folder / "models")


def summary(found: Sequence[Result]) -> dict[str, dict[str, int]]:
    damaged = [one.is_right for one in found if one.case.kind != HARMLESS]
    harmless = [one.is_right for one in found if one.case.kind == HARMLESS]
    return {
        "damaged": {"caught": sum(damaged), "of": len(damaged)},
        "harmless": {"passed": sum(harmless), "of": len(harmless)},
    }


def _show(result: Result, seconds: float, *, with_messages: bool) -> None:
    case, answers = result.case, (result.compared, result.submitted)
    said = [f"{answer.said} ({answer.exit_code})" for answer in answers]
    mark = "ok" if result.is_right else "WRONG"
    lines = [
        f"{mark:6}{case.name:32}{case.baseline:17}compare: {said[0]:22}publish: {said[1]:22}{seconds:.0f} s"
    ]
    if with_messages or not result.is_right:
        lines += [f"        {answer.message}" for answer in answers if answer.message]
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="only these cases, kinds of damage or models"
    )
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")
    parser.add_argument("--messages", action="store_true", help="also print what nxlab said of each case")
    arguments = parser.parse_args()
    known = {word for case in CASES for word in (case.name, case.kind, case.baseline)}
    if unknown := set(arguments.names) - known:
        parser.error(
            f"no case is called {', '.join(sorted(unknown))}. Choose from {', '.join(sorted(known))}"
        )
    names = set(arguments.names) or known
    cases = [case for case in CASES if names & {case.name, case.kind, case.baseline}]
    found, last = [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="nxlab-gates-") as folder, opened(Path(folder)) as gate:
        for result in map(gate.run, cases):
            _show(result, time.monotonic() - last, with_messages=arguments.messages)
            last = time.monotonic()
            found.append(result)
    counts = summary(found)
    words = "Damaged: {damaged[caught]} of {damaged[of]} caught. Harmless: {harmless[passed]} of {harmless[of]} passed."
    print(json.dumps(counts) if arguments.json else words.format(**counts))
    return 0 if all(one.is_right for one in found) else 1


if __name__ == "__main__":
    sys.exit(main())
