"""The wait from a model, or an edit to one, to its answer."""

import itertools
import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.speed import labs, releases
from benchmarks.speed.figures import Figure, duration, in_turns, require, wall_s
from benchmarks.speed.releases import ROOT

from nxlab.containers import sandbox
from nxlab.documents.jobs import Events
from nxlab.workloads.formats import DEFAULT

_SMALL = ROOT / "examples/models/conv_int8.py"
_LOWERING = ROOT / "benchmarks/lowering"
_LARGE = {
    "ResNet-18": (_LOWERING / "resnet18.py", 3.0),
    "DeiT-tiny": (ROOT / "examples/models/deit_tiny.py", 3.0),
    "the 540p U-Net": (_LOWERING / "unet.py", 1.5),
}
_EDITING_S = 15  # a person's pause between two commands
_edits = itertools.count(1)


def _edited(folder: Path, model: Path = _SMALL) -> Path:
    """Gives the model other weights, so that no cache knows it or its VGF."""
    seeding = f"\\g<0>    torch.manual_seed({next(_edits)})\n"
    (path := folder / model.name).write_text(re.sub(r"def build\(.*\n", seeding, model.read_text()))
    return path


def export(toy: bool) -> Iterator[Figure]:
    rounds, repeats, pause_s = (1, 1, 0) if toy else (3, 7, _EDITING_S)
    taken = []
    for _ in range(rounds):
        with labs.scratch() as folder, labs.coordinator() as lab:
            labs.images(folder).ensure(DEFAULT, labs.note)  # building it is no part of the first export

            def export_s(model: Path) -> float:
                return lab.command_s("export", model, "--out", folder / f"out-{next(_edits)}")

            first_s = export_s(_SMALL)
            time.sleep(pause_s)
            again_s = statistics.median(export_s(_SMALL) for _ in range(repeats))
            taken.append((first_s, again_s, export_s(_edited(folder))))
    first_s, again_s, edited_s = map(statistics.median, zip(*taken, strict=True))
    yield Figure.speedup(
        f"`nxlab export {_SMALL.name}` again, against the first", "none", again_s, first_s, 50
    )
    yield Figure.speedup("The same after an edit", "none", edited_s, first_s, 2)


def edit(toy: bool) -> Iterator[Figure]:
    def verdict_s(lab: labs.Coordinator) -> float:
        command = [
            lab.version.nxlab,
            "compare",
            _SMALL,
            _edited(folder),
            "--device",
            "kind=virtual",
            "--json",
        ]
        time.sleep(0 if toy else _EDITING_S)
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, env=lab.environment)
        taken_s = time.perf_counter() - started
        require(done.stdout and json.loads(done.stdout)["verdict"], f"there is no verdict: {done.stderr!r}")
        labs.note(f"{lab.version.root.name}: {json.loads(done.stdout)['verdict']} in {duration(taken_s)}")
        return taken_s

    with labs.scratch() as folder, ExitStack() as stack:
        timers = {}
        for name, version in (("ours", releases.CURRENT), ("theirs", releases.installed(releases.FIRST))):
            lab = stack.enter_context(labs.coordinator(version=version))
            stack.callback(lab.command_s, "virtual", "down")
            lab.command_s("virtual", "up", 1, "--script", "seed=0")
            verdict_s(lab)  # builds the images, and exports the model as it was
            timers[name] = partial(verdict_s, lab)
        taken_s = in_turns(1 if toy else 3, timers)
    what = f"From an edit to `compare`'s verdict, against {releases.FIRST}"
    yield Figure.speedup(what, "virtual", taken_s["ours"], taken_s["theirs"], 2)


def lowering(toy: bool) -> Iterator[Figure]:
    """The first export starts its own container, as plain ExecuTorch does. The second follows an edit."""
    for name, (model, target) in {"a small model": (_SMALL, 3.0)}.items() if toy else _LARGE.items():
        with labs.coordinator() as lab, labs.scratch() as out:
            images = labs.images(out)
            image = images.ensure(DEFAULT, labs.note)
            inputs = {"plain.py": _LOWERING / "plain.py", "model.py": model}
            started = time.perf_counter()
            plain = sandbox.run(images.client, image.id, ["python", *inputs], inputs=inputs, out=out)
            plain_s = time.perf_counter() - started
            require(plain.ok and len(list(out.glob("*.vgf"))) == 1, f"plain ExecuTorch failed: {plain.tail}")
            cold_s = wall_s(partial(_export, lab, model, []))
            time.sleep(0 if toy else _EDITING_S)
            steps: list[tuple[float, str]] = []
            warm_s = wall_s(partial(_export, lab, _edited(out, model), steps))
        what = f"Exporting {name} to int8 in a warm lab, against plain ExecuTorch"
        yield Figure.speedup(what, "none", warm_s, plain_s, target)
        yield Figure.speedup("The same in a cold lab", "none", cold_s, plain_s, None)
        spent = [
            f"{text}: {duration(end - at)}"
            for (at, text), (end, _) in itertools.pairwise(steps)
            if end - at > 0.2
        ]
        yield Figure("The warm export's steps", "none", "; ".join(spent))


def _export(lab: labs.Coordinator, model: Path, steps: list[tuple[float, str]]) -> None:
    def note(news: Events) -> None:
        steps.extend((time.perf_counter(), event["text"]) for event in news["events"])

    lab.passed(lab.client.wait(lab.client.export(model)["id"], note))
