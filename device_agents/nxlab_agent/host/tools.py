"""Installs the host device's programs on first use, and chooses a Vulkan driver that works."""

import hashlib
import importlib.util
import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from nxlab_agent.contract import Program, Progress
from nxlab_agent.errors import Fault, LabError
from nxlab_agent.host import process

CURE_DRIVER = "Install a Vulkan 1.3 driver that has shaderFloat64, such as Mesa 25 or later."
CURE_LOADER = "Install a Vulkan loader of version 1.4 or later, such as conda-forge's libvulkan-loader."

_HERE = Path(__file__).parent
_LOCK = _HERE / "lavapipe.lock"
_INSTALL_DEADLINE_S = 1800
_TRIAL_DEADLINE_S = 120
# The runner is given only these: submitted shaders run in it, and other layers would skew its times.
_INHERITED = re.compile(
    r"PATH|HOME|LD_LIBRARY_PATH|XDG_\w+|VK_(ADD_)?DRIVER_FILES|VK_ICD_FILENAMES|(MESA|LP)_\w+"
)


@dataclass(frozen=True)
class Build:
    """The host device installs its program from wheels, and tries each Vulkan driver with it."""

    program: Program
    version: str
    requirements: Path  # with hashes; they include Arm's emulation layer
    executable: str  # within the installed wheels
    trial_files: Mapping[str, str]  # the text of each, for the trial's working folder
    trial_arguments: tuple[str, ...]
    gpu_line: str  # what the trial prints of the GPU that it chose, with {} for the name

    def __str__(self) -> str:
        return f"{self.program.title} {self.version}"


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    float64: bool
    loader: str | None = None  # the version of the Vulkan loader that listed it

    @property
    def has_old_loader(self) -> bool:
        """With Debian 12's 1.3.239 the emulation layer cannot create a device, whatever the driver."""
        return self.loader is not None and tuple(map(int, self.loader.split("."))) < (1, 4)


class Vulkan(Enum):
    """The driver and the loader are each either this machine's or lavapipe's."""

    OWN = auto()
    NEWER_LOADER = auto()  # this machine's driver, behind the loader that comes with lavapipe
    LAVAPIPE = auto()


@dataclass(frozen=True)
class Setup:
    program: Path
    environment: dict[str, str]
    gpu: Gpu


def can_run() -> bool:
    return sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")


def can_install_lavapipe() -> bool:
    return can_run() and platform.machine() == "x86_64"


class Tools:
    """Only the holder of the device's lock may install or make a trial."""

    def __init__(self, cache: Path, build: Build) -> None:
        self._cache = cache
        self._build = build
        self._runner = cache / f"runner-{_digest(build.requirements)}"
        self._lavapipe = cache / f"lavapipe-{_digest(_LOCK)}"

    @property
    def has_runner(self) -> bool:
        return (self._runner / "installed").exists()

    @property
    def has_lavapipe(self) -> bool:
        return (self._lavapipe / "installed").exists()

    def gpus(self, vulkan: Vulkan) -> list[Gpu]:
        with tempfile.NamedTemporaryFile() as file:
            command, log = [sys.executable, "-I", str(_HERE / "vulkan.py")], Path(file.name)
            environment = self._driver_environment(vulkan)
            if process.run(command, log=log, timeout_s=_TRIAL_DEADLINE_S, environment=environment) != 0:
                return []
            listing = [line for line in log.read_text(errors="replace").splitlines() if line.startswith("[{")]
        return [Gpu(**each) for line in listing for each in json.loads(line)]

    def prepare(self, progress: Progress, check: Callable[[], None]) -> Setup:
        if not can_run():
            message = "The host device needs Linux on x86-64 or aarch64. Use virtual devices instead."
            raise LabError(Fault.LAB, "no-host-device", message)
        self.install_runner(progress, check)
        trial = self.trial(Vulkan.OWN, check)
        if isinstance(trial, str) and can_install_lavapipe():
            if not self.has_lavapipe:
                progress(f"This machine's Vulkan cannot be used as it is ({trial})")
                self._install_lavapipe(progress, check)
            if any(gpu.has_old_loader for gpu in self.gpus(Vulkan.OWN)):
                trial = self.trial(Vulkan.NEWER_LOADER, check)
            if isinstance(trial, str):
                trial = self.trial(Vulkan.LAVAPIPE, check)
        if isinstance(trial, str):
            raise LabError(Fault.LAB, "no-vulkan", f"The host device has no Vulkan ({trial}). {self.cure()}")
        return trial

    def cure(self) -> str:
        return CURE_LOADER if any(gpu.has_old_loader for gpu in self.gpus(Vulkan.OWN)) else CURE_DRIVER

    def install_runner(self, progress: Progress, check: Callable[[], None]) -> None:
        if not self.has_runner:
            what = f"{self._build} and the emulation layer"
            self._install(what, _wheels(self._build.requirements), self._runner, progress, check)

    def _install_lavapipe(self, progress: Progress, check: Callable[[], None]) -> None:
        """Its installer is large and few labs need it, so it is fetched here and then removed."""
        installer = self._cache / "installer"
        self._install(
            "conda's installer", _wheels(_HERE / "requirements-installer.txt"), installer, progress, check
        )
        command = [
            "env",
            f"PYTHONPATH={installer}",
            sys.executable,
            "-P",
            str(_HERE / "lavapipe.py"),
            str(_LOCK),
        ]
        self._install(
            "lavapipe, a Vulkan driver for CPUs, and a loader", command, self._lavapipe, progress, check
        )
        shutil.rmtree(installer)

    def _install(
        self, what: str, command: Sequence[str], target: Path, progress: Progress, check: Callable[[], None]
    ) -> None:
        progress(f"Installing {what} in {target}")
        shutil.rmtree(target, ignore_errors=True)
        log = self._cache / "install.log"
        status = process.run([*command, target], log=log, timeout_s=_INSTALL_DEADLINE_S, check=check)
        if status != 0:
            cause = "it took too long" if status is None else process.last_lines(log)
            message = f"Cannot install {what}: {cause}\nCheck the network and the proxy. The log is {log}."
            raise LabError(Fault.LAB, "install-failed", message)
        (target / "installed").touch()

    def _driver_environment(self, vulkan: Vulkan) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        if vulkan == Vulkan.NEWER_LOADER:
            # The loader alone: the libraries beside it would replace those that the machine's driver needs.
            (folder := self._lavapipe / "loader").mkdir(exist_ok=True)
            if not (link := folder / "libvulkan.so.1").is_symlink():
                link.symlink_to("../lib/libvulkan.so.1")
            environment["LD_LIBRARY_PATH"] = ":".join(
                filter(None, [str(folder), environment.get("LD_LIBRARY_PATH")])
            )
        elif vulkan == Vulkan.LAVAPIPE:
            environment["LD_LIBRARY_PATH"] = str(self._lavapipe / "lib")
            environment["VK_DRIVER_FILES"] = str(self._lavapipe / "share/vulkan/icd.d/lvp_icd.x86_64.json")
        return {"MESA_SHADER_CACHE_DIR": str(self._cache / "shaders"), **environment}

    def trial(self, vulkan: Vulkan, check: Callable[[], None]) -> Setup | str:
        """Runs the program, since a driver can look right and still fail. On failure, returns the reason."""
        if not (gpus := self.gpus(vulkan)):
            return "no Vulkan device was found"
        environment, emulation = self._driver_environment(vulkan), self._runner / "emulation_layer/deploy"
        libraries = [str(emulation / "lib"), environment.get("LD_LIBRARY_PATH")]
        environment |= {
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
            "VK_LAYER_PATH": str(emulation / "share/vulkan/explicit_layer.d"),
        }
        build, log = self._build, self._cache / "trial.log"
        program = self._runner / build.executable
        for name, text in build.trial_files.items():
            (self._cache / name).write_text(text)
        status = process.run(
            [program, *build.trial_arguments],
            log=log,
            timeout_s=_TRIAL_DEADLINE_S,
            environment=environment,
            folder=self._cache,
            check=check,
        )
        said = log.read_text(errors="replace")
        gpu = next((gpu for gpu in gpus if build.gpu_line.format(gpu.name) in said), None)
        if status != 0 or not gpu:
            why = process.last_lines(log, 1) or f"{build.program.title} did not start on it"
            return (
                f"its Vulkan loader, {gpus[0].loader}, is too old: {why}" if gpus[0].has_old_loader else why
            )
        return Setup(program, environment, gpu) if gpu.float64 else f"{gpu.name} lacks shaderFloat64"


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def _wheels(requirements: Path) -> list[str]:
    options = "--no-deps --no-compile --require-hashes --only-binary :all: --python-version 3.13"
    return [*_pip(), "install", *options.split(), "-r", str(requirements), "--target"]


def _pip() -> list[str]:
    """pip honours the user's index and certificates. An environment made by uv has only Python's own copy."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    folder = sysconfig.get_config_var("WHEEL_PKG_DIR") or Path(sysconfig.get_path("stdlib"), "ensurepip")
    if wheel := next(Path(folder).rglob("pip-*.whl"), None):
        return [sys.executable, str(wheel / "pip")]
    message = f"The host device needs pip to install its runner. Install pip for {sys.executable}."
    raise LabError(Fault.LAB, "install-failed", message)
