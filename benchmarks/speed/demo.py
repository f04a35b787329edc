"""A first `make demo`: from a fresh clone and an empty Docker engine to the first result."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from benchmarks.speed import labs, releases
from benchmarks.speed.figures import Figure, require, wall_s
from docker.errors import APIError

from nxlab.containers import engine


def first_result(toy: bool) -> Iterator[Figure]:
    what = f"A first `make demo`, against {releases.LAST}"
    if engine.connect().images.list(all=True):
        yield Figure(what, "virtual", "not measured: it needs a Docker engine with no images")
        return
    ours_s = _demo_s("HEAD")
    yield Figure.speedup(what, "virtual", ours_s, _demo_s(releases.COMMITS[releases.LAST]), 1.5)


def _demo_s(commit: str) -> float:
    with labs.scratch() as folder:
        releases.clone(root := folder / "clone", commit)
        (home := folder / "lab").mkdir()
        (home / "lab.toml").write_text("[local]\nenabled = false\n")
        environment = labs.environment_for(home) | {"PIP_NO_CACHE_DIR": "1"}
        run = partial(subprocess.run, cwd=root, env=environment, stdout=sys.stderr)
        try:
            taken_s = wall_s(lambda: run(["make", "demo", f"PYTHON={sys.executable}"], check=True))
            require(any(home.rglob("mlia-output.json")), "the demo's cycles were not confirmed by MLIA")
            return taken_s
        finally:
            run([".venv/bin/nxlab", "virtual", "down"])
            run([".venv/bin/nxlab", "stop"])
            _remove_images()


def _remove_images() -> None:
    """The engine had none, so the demo built them all. Newest first, as a parent cannot go before its child."""
    api = engine.connect().api
    for image in api.images(quiet=True):
        with suppress(APIError):  # it went with its child
            api.remove_image(image, force=True)
    require(not api.images(quiet=True, all=True), "the demo's images could not be removed")
