"""The work that the chaos benchmark gives its lab: runs, comparisons, nights, data sets, sweeps and models."""

import itertools
import random
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from chaos_lab import ChaosLab
from PIL import Image

from nxlab.client import Client
from support.workloads import DATA, SHARPEN

JOBS_A_NIGHT = 2
_OPTIONS: dict[str, Any] = {"device": "kind=virtual", "launches": 2, "repeat": 3, "warmup": 1, "mlia": False}
_LAUNCH_TIMEOUT_S = 20
_WRONG_EVERY = 12
_COMPARE_EVERY = 7
_NIGHT_EVERY = 25
_RARE_EVERY = 50
_RARE_KINDS = {9: "dataset", 13: "sustain", 17: "sweep", 22: "dataset"}  # by their place in each round
# The effect is far above the scripted noise, so that only a fault can make B slower.
_COMPARED = {"min_effect_percent": 50, "max_launches": 8}
_SUSTAINED = {"sustain_s": 1, "launches": 1, "capture": False}
# A device's first launch of these runs the real emulation.
_SCORED = {"launches": 1, "capture": False, "scores": ["psnr"], "timeout_s": 3 * _LAUNCH_TIMEOUT_S}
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
        self.submitted: dict[str, bool] = {}  # by name: whether its model is sound
        self.scored: set[str] = set()  # the names of those that have a data set
        self._lab, self._folder, self._chance, self._sizes = lab, folder, chance, _sizes(chance)
        self._numbers = itertools.count(2 * len(lab.phones))  # The warm-up has those before.
        self._turns: Counter[str] = Counter()
        right, wrong = (shutil.copytree(DATA / "tiny", folder / name) for name in ("right", "wrong"))
        # Not the bit that the wrong-output fault flips, or the two together would be right.
        np.save(expected := wrong / "expected/output.npy", np.load(expected) ^ 0x20)
        # The suites keep its files from gc. Any other workload's are sent again each time.
        self._right = lab.ask(lambda client: client.subject(right))
        for number in range(_SUITES):
            path = folder / f"suite-{number}.toml"
            path.write_text(_SUITE.format(name=path.stem, timeout_s=_LAUNCH_TIMEOUT_S))
            lab.ask(lambda client, path=path: client.add_suite(path))
        for sound in (True, False):
            _write_photos(folder / f"photos-{sound}", sound=sound)
        shutil.copy(Path(__file__).with_name("chaos_model.py"), folder / "model.py")

    def warm_up(self) -> None:
        """Each kind's first launch on a device runs the real emulation, which may outlast the short timeout."""
        for runner, device in itertools.product(("usual", "plain"), self._lab.phones):
            self.submitted[name := f"job-{len(self.submitted)}"] = True
            subject = {**self._right, "runner": runner}
            options = _OPTIONS | {"device": f"id={device}", "name": name}
            self._lab.ask(lambda client, subject=subject, options=options: client.submit(subject, **options))

    def submit_next(self) -> None:
        chance, number = self._chance, next(self._numbers)
        name, sound = f"job-{number}", number % _WRONG_EVERY != _WRONG_EVERY - 1
        options = _OPTIONS | {"name": name, "capture": chance.random() < 0.6, "timeout_s": _LAUNCH_TIMEOUT_S}
        runners = [chance.choice(_RUNNERS) for _ in range(2)]
        kind = _RARE_KINDS.get(number % _RARE_EVERY, "compare" if number % _COMPARE_EVERY == 0 else "run")
        if kind in _RARE_KINDS.values():
            sound = self._is_sound(kind)
        if kind == "run":
            options |= {"launches": next(self._sizes)}

        def send(client: Client) -> list[Any]:
            if kind == "dataset":
                photos = self._folder / f"photos-{sound}"
                subject = client.subject(SHARPEN, dataset=photos, runner="usual")
                return [client.submit(subject, request_id=name, **options | _SCORED | _published(sound))]
            subject = self._right if sound else client.subject(self._folder / "wrong")
            if kind == "sweep":
                sweep = client.sweep(subject, {"runner": ["usual", "plain"]}, request_id=name, **options)
                return [row["job"] for row in sweep["rows"]]
            a, b = ({**subject, "runner": runner} for runner in runners)
            if kind == "compare":
                return [client.compare(a, b, request_id=name, **options | _COMPARED)]
            more = _SUSTAINED if kind == "sustain" else {}
            return [client.submit(a, request_id=name, **options | more | _published(sound))]

        for _ in range(2 if chance.random() < 0.1 else 1):
            self.submitted |= {job["name"]: sound for job in self._lab.ask(send)}
        self.scored |= {name} if kind == "dataset" else set()
        if number % _NIGHT_EVERY == _NIGHT_EVERY - 5:
            suite = f"suite-{len(self._lab.nights) % _SUITES}"
            night = self._lab.ask(lambda client: client.run_suite(suite, request_id=f"night-{number}"))
            self._lab.nights[night["id"]] = night

    def submit_model(self) -> str:
        """Submits a model that has to be exported, and gives its job's id."""
        sound, draw = self._is_sound("model"), self._turns["model"]
        self.submitted[name := f"model-{draw}"] = sound
        self.scored.add(name)

        def send(client: Client) -> Any:
            params = {"sound": sound, "draw": draw}
            subject = client.subject(self._folder / "model.py", params=params, runner="usual")
            return client.submit(
                subject, request_id=name, name=name, **_OPTIONS | _SCORED | _published(sound)
            )

        return str(self._lab.ask(send)["id"])

    def _is_sound(self, kind: str) -> bool:
        """Every other job of a rare kind has a bad model. The first has one only if a score is what shows it."""
        self._turns[kind] += 1
        return (self._turns[kind] % 2 == 0) == (kind in ("dataset", "model"))


def _published(sound: bool) -> dict[str, Any]:
    """Only bad models ask to be published, since a good one's series would add reruns."""
    return {} if sound else {"publish": "main"}


def _write_photos(folder: Path, *, sound: bool) -> None:
    """Sharpening leaves smooth images much as they are, so a sound model's targets are its inputs."""
    ramp = np.arange(64)[:, np.newaxis, np.newaxis] + np.zeros((64, 64, 3))
    images = [Image.fromarray((ramp + 25 * n + [0, 10, 15]).astype(np.uint8)) for n in range(8)]
    for name, ordered in (("input_0", images), ("target_1", images if sound else images[::-1])):
        (folder / name).mkdir(parents=True)
        for n, image in enumerate(ordered):
            image.save(folder / name / f"{n}.png")


def _sizes(chance: random.Random) -> Iterator[int]:
    """Most batches are short, and each round of them has one long one."""
    longest = _LONGEST_BATCH
    while True:
        sizes = [*_SHORT_BATCHES, longest]
        yield from chance.sample(sizes, len(sizes))
        longest = chance.randint(max(_SHORT_BATCHES) + 1, _LONGEST_BATCH)
