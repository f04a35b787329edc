"""The work that the chaos benchmark gives its lab: runs of 1 to 40 launches, comparisons and suite nights."""

import itertools
import random
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from chaos_lab import ChaosLab

from support.workloads import DATA

JOBS_A_NIGHT = 2
_OPTIONS: dict[str, Any] = {"device": "kind=virtual", "launches": 2, "repeat": 3, "warmup": 1, "mlia": False}
_LAUNCH_TIMEOUT_S = 20
_WRONG_EVERY = 12
_COMPARE_EVERY = 7
_NIGHT_EVERY = 25
# Two APKs, so that there are installs.
_RUNNERS = ("usual", "plain", "usual", "other", "plain")
# The script tidies up after every eighth launch, so 8 and 9 are on either side of a threshold.
_SHORT_BATCHES = (1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 5, 8, 9)
_LONGEST_BATCH = 40
_SUITES = 3
_SUITE = """
name = "{name}"
devices = ["kind=virtual"]
[options]
launches = 3
repeat = 3
warmup = 1
mlia = false
timeout = {timeout_s}
[[workloads]]
name = "tiny"
path = "right"
options = [{{ runner = "usual" }}, {{ runner = "plain" }}]
"""


class Work:
    def __init__(self, lab: ChaosLab, folder: Path, chance: random.Random) -> None:
        self.submitted: dict[str, bool] = {}  # by name: whether its expected output is right
        self.nights: list[int] = []
        self._lab, self._chance, self._sizes = lab, chance, _sizes(chance)
        right, wrong = (shutil.copytree(DATA / "tiny", folder / name) for name in ("right", "wrong"))
        # Not the bit that the wrong-output fault flips, or the two together would be right.
        np.save(expected := wrong / "expected/output.npy", np.load(expected) ^ 0x20)
        self._subjects = {
            path == right: lab.ask(lambda client, path=path: client.subject(path)) for path in (right, wrong)
        }
        for number in range(_SUITES):
            path = folder / f"suite-{number}.toml"
            path.write_text(_SUITE.format(name=path.stem, timeout_s=_LAUNCH_TIMEOUT_S))
            lab.ask(lambda client, path=path: client.add_suite(path))

    def warm_up(self) -> None:
        """Each kind's first launch on a device runs the real emulation, which may outlast the short timeout."""
        for runner, device in itertools.product(("usual", "plain"), self._lab.phones):
            self.submitted[name := f"job-{len(self.submitted)}"] = True
            subject = {**self._subjects[True], "runner": runner}
            options = _OPTIONS | {"device": f"id={device}", "name": name}
            self._lab.ask(lambda client, subject=subject, options=options: client.submit(subject, **options))

    def submit_next(self) -> None:
        chance, number = self._chance, len(self.submitted)
        self.submitted[name := f"job-{number}"] = right = number % _WRONG_EVERY != _WRONG_EVERY - 1
        a, b = ({**self._subjects[right], "runner": chance.choice(_RUNNERS)} for _ in range(2))
        options = _OPTIONS | {"name": name, "capture": chance.random() < 0.6, "timeout_s": _LAUNCH_TIMEOUT_S}
        comparing = number % _COMPARE_EVERY == 0
        # Far above the scripted noise, so that only a fault can make B slower.
        options |= (
            {"min_effect_percent": 50, "max_launches": 8} if comparing else {"launches": next(self._sizes)}
        )
        for _ in range(2 if chance.random() < 0.1 else 1):
            if comparing:
                self._lab.ask(lambda client: client.compare(a, b, request_id=name, **options))
            else:
                self._lab.ask(lambda client: client.submit(a, request_id=name, **options))
        if number % _NIGHT_EVERY == _NIGHT_EVERY - 5:
            suite = f"suite-{len(self.nights) % _SUITES}"
            night = self._lab.ask(lambda client: client.run_suite(suite, request_id=f"night-{number}"))
            self.nights.append(night["id"])

    def night_documents(self) -> list[Any]:
        return [self._lab.ask(lambda client, night=night: client.night(night)) for night in self.nights]


def _sizes(chance: random.Random) -> Iterator[int]:
    """Most batches are short, and each round of them has one long one."""
    longest = _LONGEST_BATCH
    while True:
        sizes = [*_SHORT_BATCHES, longest]
        yield from chance.sample(sizes, len(sizes))
        longest = chance.randint(max(_SHORT_BATCHES) + 1, _LONGEST_BATCH)
