"""This is how Scenario Runner is started, what its exits mean, and where the host device gets it."""

from dataclasses import dataclass
from pathlib import Path

from nxlab.errors import Fault, LabError
from nxlab.runtimes.interface import Runtime
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.profile import PERF_COUNTERS, PROFILING, read_launch
from nxlab.runtimes.scenario.samples import ScenarioBatcher
from nxlab.workloads.scenario import SCENARIO
from nxlab_agent.contract import OUTPUTS, App, Argument, Command, Exit, Folder, Payload, Service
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

    prepare = staticmethod(prepare)
    read = staticmethod(read_launch)
    batch = ScenarioBatcher

    def command(self, payload: Payload, iterations: int) -> Command:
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
