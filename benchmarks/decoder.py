"""Times nxlab's capture decoder beside MLIA's API, on the same 100-stripe captures. Needs Docker.

    python benchmarks/decoder.py

Both are already imported, read files that are in the page cache, and are timed by the CPU time of their
process: MLIA's better of two calls against the decoder's median of 20.
MLIA runs in the analysis image. The totals and layers must be equal.
"""

import json
import random
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

from nxlab.results.capture import decode, with_mlia
from nxlab.toolchains import sandbox
from nxlab.toolchains.images import BuildSettings, Images

STRIPES = 100
CASES = [
    (1, 8),
    (1, 256),
    (0, 8),
    (0, 1024),
]  # statistics mode, and tasks in a stripe: a few, or all it holds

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


def main() -> int:
    writer = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/captures.py"))
    with tempfile.TemporaryDirectory() as folder:
        images = Images(BuildSettings(), Path(folder, "logs"))
        image = images.ensure("analysis", print)
        captures, out = Path(folder, "captures"), Path(folder, "out")
        for mode, tasks in CASES:
            segment = writer["segment_of"](None, random.Random(0), mode=mode, stripes=STRIPES, tasks=tasks)
            writer["write"](captures / f"{mode}-{tasks}", [segment], mode=mode)
        command = ["/opt/env/bin/python", "time_mlia.py"]
        inputs: sandbox.Inputs = {"captures": captures, "time_mlia.py": _IN_IMAGE}
        outcome = sandbox.run(images.client, image.id, command, inputs=inputs, out=out)
        if not outcome.ok:
            sys.exit(f"MLIA failed: {outcome.tail}")
        for mode, tasks in CASES:
            capture = captures / f"{mode}-{tasks}"
            mlia_s, document = json.loads((out / capture.name).read_text())
            if with_mlia(decode(capture), document)["confirmation"] != "confirmed":
                sys.exit(f"MLIA and the decoder disagree in mode {mode} with {tasks} tasks.")
            ours_s = decoder_s(capture)
            print(
                f"mode {mode}, {tasks:4} tasks a stripe: MLIA {1000 * mlia_s:5.0f} ms, nxlab {1000 * ours_s:5.1f} ms,"
                f" {mlia_s / ours_s:4.0f}× faster",
                flush=True,
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
