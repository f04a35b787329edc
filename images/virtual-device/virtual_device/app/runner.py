"""The real Scenario Runner, on the emulation layer and lavapipe."""

import os
import re
import signal
import subprocess

from virtual_device.app.order import Channel, RunError
from virtual_device.layout import gpu_cache

_PROGRAM = "/opt/runner/scenario_runner/binaries/bin/scenario-runner"
_EMULATION = "/opt/runner/emulation_layer/deploy"
_ENVIRONMENT = {
    "LD_LIBRARY_PATH": f"{_EMULATION}/lib",
    "MESA_SHADER_CACHE_MAX_SIZE": "256M",
    "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
    "VK_LAYER_PATH": f"{_EMULATION}/share/vulkan/explicit_layer.d",
}
_STAMP = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]+ ")


class CrashError(Exception):
    def __init__(self, number: signal.Signals) -> None:
        self.number = number


def run(channel: Channel, arguments: list[str]) -> None:
    """It has no deadline, as on a phone: `am force-stop` ends it."""
    cache = str(gpu_cache(os.getuid()))
    with subprocess.Popen(
        [channel.program or _PROGRAM, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=_ENVIRONMENT | {"MESA_SHADER_CACHE_DIR": cache, "XDG_RUNTIME_DIR": cache},
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            priority = "E" if " ERROR: " in line else "W" if " WARNING: " in line else "I"
            channel.log(priority, "ScenarioRunner", _STAMP.sub("", line.rstrip()))
    if process.returncode < 0:
        raise CrashError(signal.Signals(-process.returncode))
    if process.returncode:
        raise RunError
