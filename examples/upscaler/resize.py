"""Sets the size that the scenario renders at, and draws its own frame anew: `python resize.py 960 540`."""

import json
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scene import clip, opaque

HERE = Path(__file__).parent
GROUP = 8  # the shaders' local size


def resize(width: int, height: int) -> None:
    scenario = json.loads((HERE / "scenario.json").read_text())
    for image in (one["image"] for one in scenario["resources"] if "image" in one):
        times = 1 if image["uid"] in ("colour", "motion") else 2
        image["dims"] = [1, times * width, times * height, 1]
    for command in (one["dispatch_compute"] for one in scenario["commands"] if "dispatch_compute" in one):
        command["rangeND"] = [math.ceil(width / GROUP), math.ceil(height / GROUP), 1]
    sections = (
        f'  "{name}": [\n' + ",\n".join(f"    {json.dumps(one)}" for one in entries) + "\n  ]"
        for name, entries in scenario.items()
    )
    (HERE / "scenario.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
    before, frame = clip(99, width, height, 2)
    for name, picture in (("colour", frame["colour"]), ("history", before["true"])):
        Image.fromarray(np.rint(255 * opaque(picture)).astype("u1")).save(HERE / "frame" / f"{name}.png")
    np.save(HERE / "frame" / "motion.npy", frame["motion"][np.newaxis].astype("f2"))
    np.save(HERE / "frame" / "jitter.npy", frame["jitter"])


if __name__ == "__main__":
    resize(*map(int, sys.argv[1:]))
