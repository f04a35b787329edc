"""Times nxlab's capture decoder beside MLIA's API, on the same 100-stripe captures.

Both are already imported, read files that are in the page cache, and are timed by the CPU time of their
process: MLIA's better of two calls against the decoder's median of 20.
MLIA runs in the analysis image. The totals and layers must be equal.
"""

import json
import random
import runpy
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import labs
from benchmarks.speed.figures import Figure, require
from benchmarks.speed.releases import ROOT

from nxlab.containers import sandbox
from nxlab.cycles.capture import decode, with_mlia

STRIPES = 100
# The statistics mode, and the tasks in a stripe: a few, or all that it holds.
CASES = [(1, 8), (1, 256), (0, 8), (0, 1024)]

_IN_IMAGE = b"""
import json, time
from pathlib import Path
from mlia.api import run_advisor

for capture in Path("/work/in/captures").iterdir():
    times_s = []
    for _ in range(2):
        started = time.process_time()
        document = run_advisor("performance", "neural-technology", None, profiling_data=capture)
        times_s.append(time.process_time() - started)
    Path("/work/out", capture.name).write_text(json.dumps([min(times_s), document]))
"""


def decoder_s(capture: Path) -> float:
    times_s = []
    for _ in range(21):
        started = time.process_time()
        decode(capture)
        times_s.append(time.process_time() - started)
    return statistics.median(times_s[1:])


def measure(toy: bool) -> Iterator[Figure]:
    stripes, cases = (2, CASES[:1]) if toy else (STRIPES, CASES)
    writer = runpy.run_path(str(ROOT / "tests/support/captures.py"))
    with labs.scratch() as folder:
        images = labs.images(folder)
        image = images.ensure("analysis", labs.note)
        captures, out = folder / "captures", folder / "out"
        for mode, tasks in cases:
            segment = writer["segment_of"](None, random.Random(0), mode=mode, stripes=stripes, tasks=tasks)
            writer["write"](captures / f"{mode}-{tasks}", [segment], mode=mode)
        command = ["/opt/env/bin/python", "time_mlia.py"]
        inputs: sandbox.Inputs = {"captures": captures, "time_mlia.py": _IN_IMAGE}
        outcome = sandbox.run(images.client, image.id, command, inputs=inputs, out=out)
        require(outcome.ok, f"MLIA failed: {outcome.tail}")
        for mode, tasks in cases:
            capture = captures / f"{mode}-{tasks}"
            mlia_s, document = json.loads((out / capture.name).read_text())
            what = f"Decoding {stripes} stripes of {tasks:,} tasks in mode {mode}, against MLIA"
            require(
                with_mlia(decode(capture), document)["confirmation"] == "confirmed", f"{what}: they disagree"
            )
            yield Figure.speedup(what, "none", decoder_s(capture), mlia_s, 100)
