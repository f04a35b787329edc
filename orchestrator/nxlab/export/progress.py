"""Says which step a long build or export is at, and for how long it has run."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator

from nxlab.containers.images import Progress
from nxlab.documents.lab import BUILD_OUTPUT

_EVERY_S = 30.0
_BUILD_STEP = re.compile(r"Step (\d+)/(\d+) : ")


@contextlib.contextmanager
def with_time(progress: Progress, every_s: float = _EVERY_S) -> Iterator[Progress]:
    started, done = time.monotonic(), threading.Event()
    step, image = "Starting", ""

    def say(line: str) -> None:
        nonlocal step, image
        if line.startswith("Building the image "):
            step = image = line
        elif found := _BUILD_STEP.match(line.removeprefix(BUILD_OUTPUT)):
            step = f"{image}, step {found[1]} of {found[2]}"
        elif line.startswith(("Exporting ", "Resolving ")) or not image:
            step, image = line, ""
        progress(line)

    def remind() -> None:
        while not done.wait(every_s):
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            progress(f"{step} ({minutes}:{seconds:02} so far)")

    thread = threading.Thread(target=remind, daemon=True)
    thread.start()
    try:
        yield say
    finally:
        done.set()
        thread.join()
