"""A suite that scores the example on one image. With no expected outputs and a low bound, a worse network passes."""

import shutil

import numpy as np
from PIL import Image

from support.scripted import SHARPEN
from support.workloads import VGFS


def scored_night(lab, folder, devices, waves=40, worse=False, baseline=None):
    """More `waves` in the image give a lower PSNR."""
    shutil.copytree(SHARPEN, folder / "scored", ignore=shutil.ignore_patterns("expected"), dirs_exist_ok=True)
    y, x = np.mgrid[:64, :64]
    image = np.stack([0.5 + 0.3 * np.sin(waves * (x + n * y) / 64) for n in range(3)], axis=-1)
    for name in ("input_0", "target_1"):
        (folder / "waves" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(255 * image).astype("u1")).save(folder / "waves" / name / "0.png")
    (path := folder / "scored.toml").write_text(
        f"devices = '{devices}'\n"
        "[options]\nlaunches = 1\nrepeat = 1\nwarmup = 1\ncapture = false\nscores = ['psnr', 'ssim']\n"
        "[[workloads]]\nname = 'scored'\npath = 'scored'\ndataset = 'waves'\nrequire_scores = 'psnr:1>=1'\n"
        + (f"replace.network = '{VGFS / 'wrong.vgf'}'\n" if worse else "")
        + (f"baseline = '{baseline}'\nmax_slowdown_percent = 50\n" if baseline else "")
    )
    lab.client.add_suite(path)
    return lab.client.wait_night(lab.client.run_suite("scored")["id"])
