"""Runs scenarios in the lab itself, on the stock Scenario Runner and lavapipe, for their reference outputs."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.containers import sandbox
from nxlab.containers.images import Images
from nxlab.errors import Fault, LabError
from nxlab.limits import MIB
from nxlab.runtimes.scenario.runtime import SCENARIO_RUNNER
from nxlab.workloads.scenario import SCENARIO
from nxlab_agent.contract import Payload, Progress

TITLE = "Scenario Runner on lavapipe"
_IMAGE = "virtual-device"  # it has both, and nothing else of it is started
_PROGRAM = "/opt/runner/scenario_runner/binaries/bin/scenario-runner"
_EMULATION = "/opt/runner/emulation_layer/deploy"
_ENVIRONMENT = {
    "LD_LIBRARY_PATH": f"{_EMULATION}/lib",
    "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
    "VK_LAYER_PATH": f"{_EMULATION}/share/vulkan/explicit_layer.d",
    "XDG_RUNTIME_DIR": "/tmp",
}
_FIRST_CODE = 64  # the script exits with this, plus the number of the launch that failed
_STAMP = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]+ \[Scenario-Runner\] ")
_QUOTED_LINES = 12


@dataclass(frozen=True)
class ReferenceLaunch:
    title: str  # follows "failed", as in "in float"
    payload: Payload
    iterations: int = 1
    cure: str = ""


@dataclass(frozen=True)
class ReferenceRunner:
    images: Images
    memory_mb: int
    timeout_s: float

    @property
    def version(self) -> str:
        return self.images.tag(_IMAGE)

    def run(
        self, launches: Sequence[ReferenceLaunch], out: Path, progress: Progress, cancel: threading.Event
    ) -> list[Path]:
        """Gives each launch's folder of outputs, which are untrusted. They share compiled shaders."""
        image = self.images.ensure(_IMAGE, progress)
        inputs: dict[str, Path | bytes] = {}
        script = []
        for number, launch in enumerate(launches):
            inputs |= {f"{number}/{name}": file.path for name, file in launch.payload.files.items()}
            folders = {
                str(Path(sandbox.OUT, str(number), name).parent) for name in ("-", *launch.payload.outputs)
            }
            inputs[f"{number}.folders"] = "\0".join(sorted(folders)).encode()
            script.append(
                f"xargs -0 mkdir -p <{number}.folders && {_PROGRAM} --scenario {sandbox.IN}/{number}/{SCENARIO}"
                f" --output {sandbox.OUT}/{number} --repeat {launch.iterations} --log-level warning"
                f" || exit {_FIRST_CODE + number}"
            )
        ended = sandbox.run(
            self.images.client,
            image.id,
            ["sh", "-c", "\n".join(script)],
            inputs=inputs,
            out=out,
            limits=sandbox.Limits(memory_bytes=self.memory_mb * MIB, timeout_s=self.timeout_s),
            environment=_ENVIRONMENT,
            cancel=cancel,
        )
        if not ended.ok:
            raise self._failure(ended, launches)
        return [out / str(number) for number in range(len(launches))]

    def _failure(self, ended: sandbox.Exit, launches: Sequence[ReferenceLaunch]) -> LabError:
        if ended.timed_out or ended.out_of_memory:
            code, key = ("export-timeout", "timeout_s") if ended.timed_out else ("export-memory", "memory_mb")
            message = f"{TITLE} was stopped at a limit. Use smaller frames, or raise {key} under [export] in lab.toml."
            return LabError(Fault.WORKLOAD, code, message)
        said = "\n".join(_STAMP.sub("", line)[:300] for line in ended.tail.splitlines()[-_QUOTED_LINES:])
        if not 0 <= (number := (ended.exit_code or 0) - _FIRST_CODE) < len(launches):
            return LabError(Fault.LAB, "export-killed", f"{TITLE} was stopped from outside.\n{said}")
        launch = launches[number]
        message = f"{SCENARIO_RUNNER.title} failed on the scenario {launch.title}. {launch.cure}".rstrip()
        return LabError(Fault.WORKLOAD, "runner-failed", f"{message}\n{said}")
