"""The device's users and places. native/ repeats the few that it needs."""

import os
from pathlib import Path

PACKAGE = "com.arm.ai_ml_sdk_scenario_runner"
LAYER = "VK_LAYER_LGL_neural_statistics"
SHELL_UID = 2000
APP_UID = 10123

STATE = Path("/dev/virtual")  # what native/ reads
SYSTEM = Path("/data/system")
SHELL_TMP = Path("/data/local/tmp")
APP_DATA = Path("/data/data") / PACKAGE


def gpu_cache(uid: int) -> Path:
    """That user's, but out of sight, as a driver's cache is."""
    return Path(f"/data/misc/gpu-{uid}")


def make_folder(path: Path, uid: int, mode: int) -> None:
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, uid, uid)
    path.chmod(mode)


def set_flag(path: Path, on: bool) -> None:
    if on:
        path.touch()
    else:
        path.unlink(missing_ok=True)
