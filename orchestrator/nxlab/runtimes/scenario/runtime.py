"""This is how Scenario Runner is started, what its exits mean, and where the host device gets it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxlab.errors import Fault, LabError
from nxlab.runtimes.interface import NamedFile, Runtime, Workload
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.profile import PERF_COUNTERS, PROFILING, read_launch
from nxlab.runtimes.scenario.samples import ScenarioBatcher
from nxlab.runtimes.scenario.unrolling import FOLDER
from nxlab.workloads.folders import suffix
from nxlab.workloads.scenario import SCENARIO, Scenario
from nxlab_agent.contract import (
    OUTPUTS,
    App,
    Argument,
    CaptureRequest,
    Command,
    Exit,
    File,
    Folder,
    Launch,
    LaunchResult,
    Payload,
    Service,
)
from nxlab_agent.host.tools import Build

APP = App("com.arm.ai_ml_sdk_scenario_runner", tags=("ScenarioService", "ScenarioRunner"))


@dataclass(frozen=True)
class _ScenarioRunner:
    title = "Scenario Runner"
    error_mark = "ERROR: "
    service = Service(
        APP,
        name=".Main",
        extra="args",
        tag="ScenarioService",
        argument_line="arg=",
        calling_line="calling runScenarioRunner",
        exit_line="native exit code=",
        exception_line="runScenarioRunner failed",
        stopping_line="stopping service",
    )

    uses_capture_layer = True

    read = staticmethod(read_launch)
    batch = ScenarioBatcher

    def prepare(
        self, files: Mapping[str, Path], entry: str, scratch: Path, *, threads: int | None, **changes: Any
    ) -> Workload:
        """Nothing of a scenario runs on the CPU, so it has no threads to choose."""
        return prepare(files, entry, scratch, **changes)

    def with_inputs(
        self, payload: Payload, sources: Mapping[str, NamedFile | None], scratch: Path
    ) -> Payload:
        scenario, files = Scenario.load(payload.files[SCENARIO].path, SCENARIO), dict(payload.files)
        for number, (uid, source) in enumerate(sources.items()):
            fields = scenario.resources[uid].fields
            fields.pop("src", None)
            if source:
                fields["src"] = f"{FOLDER}/of-a-{number}{suffix(source.name)}"
                files[fields["src"]] = File.of(source.path)
        (scratch / SCENARIO).write_bytes(scenario.canonical())
        return Payload(files | {SCENARIO: File.of(scratch / SCENARIO)}, payload.outputs)

    def receive(self, launch: Launch, result: LaunchResult, folder: Path) -> LaunchResult:
        return result

    def command(self, payload: Payload, iterations: int, capture: CaptureRequest | None = None) -> Command:
        options: dict[str, Argument] = {
            "--scenario": (Folder.PAYLOAD, f"/{SCENARIO}"),
            "--output": (Folder.LAUNCH, f"/{OUTPUTS}"),
            "--repeat": (str(iterations),),
            "--log-level": ("warning",),  # At "info" it logs three lines for each iteration.
            "--profiling-dump-path": (Folder.LAUNCH, f"/{PROFILING}"),
            "--perf-counters-dump-path": (Folder.LAUNCH, f"/{PERF_COUNTERS}"),
        }
        arguments = tuple(word for flag, value in options.items() for word in ((flag,), value))
        # The scenario is copied, so that its folder is the payload's whether or not the runner resolves links.
        return Command(arguments, iterations, results=(PROFILING, PERF_COUNTERS), copied=(SCENARIO,))

    def judge_exit(self, ended: Exit) -> LabError | None:
        """Every failure has the same exit code, so only the runner's own words give the cause."""
        if ended.code == 0:
            return None
        if ended.crash:
            message = f"{self.title} crashed {ended.where}, with {ended.crash}. {ended.cause}"
            return LabError(Fault.WORKLOAD, "crash", message.strip())
        how = "an exception" if ended.code is None else f"exit code {ended.code}"
        message = f"{self.title} failed {ended.where}, with {how}: {ended.cause or 'it printed nothing.'}"
        return LabError(Fault.WORKLOAD, "runner-failed", message)


SCENARIO_RUNNER: Runtime = _ScenarioRunner()
HOST_BUILD = Build(
    SCENARIO_RUNNER,
    version="0.11.0",
    requirements=Path(__file__).parent / "host-requirements.txt",
    executable="scenario_runner/binaries/bin/scenario-runner",
    trial_files={"empty.json": '{"resources": [], "commands": []}'},
    trial_arguments=("--scenario", "./empty.json", "--log-level", "info"),
    gpu_line="Device: {},",
)
