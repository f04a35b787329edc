import io
import itertools
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from nxlab.cycles.mlia import Mlia
from nxlab_agent import archives
from nxlab_agent.errors import Fault
from support.images import lab_images
from support.virtual import PACKAGE, Phone, Script, virtual_pool
from support.workloads import DATA

FILES = f"/data/data/{PACKAGE}/files"
LAYER_SETTINGS = {
    "enable_gpu_debug_layers": "1",
    "gpu_debug_app": PACKAGE,
    "gpu_debug_layers": "VK_LAYER_LGL_neural_statistics",
}


@dataclass
class Run:
    log: str
    folder: Path

    @property
    def passed(self):
        return "native exit code=0" in self.log

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    @property
    def times_ms(self):
        return [row["Time for command [ms]"] for row in self.json("profiling.json")["Timestamps"]]


class Bench(Phone):
    """A device worked by hand, without nxlab's driver."""

    def __init__(self, pool, device, scratch):
        super().__init__(pool, device)
        self._scratch, self._numbers = scratch, itertools.count()

    def script(self, script):
        self.pool.up(1, print, self.device.model, script)

    def stage(self, files):
        """A folder, or paths by name."""
        files = files if isinstance(files, dict) else {path.name: path for path in files.glob("*.*")}
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path.resolve(), name)
        self.as_app("rm -rf files/in && mkdir -p files/in && tar -xf - -C files/in", packed.getvalue())

    def layer_on(self, mode=1, dispatches="", folder=f"{FILES}/out/capture"):
        values = {"capture_folder": folder, "statistics_mode": mode, "dispatch_filter": dispatches}
        text = "".join(f"lgl_neural_statistics.{key} = {value}\n" for key, value in values.items())
        steps = [f"settings put global {key} {value}" for key, value in LAYER_SETTINGS.items()]
        steps += [
            "cat > /data/local/tmp/layer",
            "setprop debug.vulkan.khronos_profiles.settings_path /data/local/tmp/layer",
        ]
        self.shell(" && ".join(steps), text.encode())

    def start(self, repeat=3, fresh=True):
        arguments = (
            f"--scenario,{FILES}/in/scenario.json,--output,{FILES}/out,--repeat,{repeat},"
            f"--profiling-dump-path,{FILES}/out/profiling.json,--perf-counters-dump-path,{FILES}/out/perf.json"
        )
        tidy = f"am force-stop {PACKAGE} && run-as {PACKAGE} sh -c 'rm -rf files/out; mkdir files/out' && "
        start = f"am start-foreground-service -n {PACKAGE}/.Main --esa args {arguments}"
        self.shell(f"{tidy if fresh else ''}logcat -c && {start}")

    def run(self, repeat=3, fresh=True):
        self.start(repeat, fresh)
        log = self.shell("logcat -e 'stopping service|has died' -m 1 >/dev/null; logcat -d")
        packed = self.adb("exec-out", f"run-as {PACKAGE} tar -C files/out -cf - .").stdout
        folder = self._scratch / f"run-{next(self._numbers)}"
        archives.extract(io.BytesIO(packed), folder, origin="the device", fault=Fault.DEVICE)
        return Run(log, folder)


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    with virtual_pool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool


@pytest.fixture
def bench(pool, tmp_path):
    """The shared device with the tiny workload, noiseless timings of 10 ms, and nothing else set."""
    bench = Bench(pool, pool.list()[0], tmp_path)
    bench.fault("clear")
    bench.script(Script(latency_ms=10, launch_noise=0, iteration_noise=0))
    apk, layer = pool.stand_ins()
    keys = " ".join([*LAYER_SETTINGS, "gpu_debug_layer_app", "stay_on_while_plugged_in"])
    bench.shell(
        f"pm uninstall {PACKAGE}; for key in {keys}; do settings delete global $key; done; "
        "setprop debug.vulkan.khronos_profiles.settings_path ''; rm -rf /data/local/tmp/*; "
        f"pm install -S {apk.stat().st_size}",
        apk.read_bytes(),
    )
    bench.as_app(f"cat > {layer.name}", layer.read_bytes())
    bench.stage(DATA / "tiny")
    return bench


@pytest.fixture
def bench_of(tmp_path):
    return lambda pool, device: Bench(pool, device, tmp_path / device.hardware_id)


@pytest.fixture(scope="session")
def mlia():
    mlia = Mlia(lab_images())
    yield mlia
    mlia.close()
