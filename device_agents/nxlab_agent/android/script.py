"""Builds the commands that the phone runs, from the files in sh/. No script is ever stored on the phone."""

import functools
import math
import re
import secrets
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import PurePosixPath

from nxlab_agent.archives import is_confined
from nxlab_agent.contract import (
    OUTPUTS,
    Admission,
    App,
    Argument,
    Batch,
    Command,
    Fence,
    File,
    Folder,
    Payload,
    Runner,
    Service,
    Support,
)
from nxlab_agent.errors import Fault, InputError, LabError

ROOT = "/data/local/tmp/nxlab"
SHELL_FILES = "/data/local/tmp/nxlab-cache"  # what stays of a plain executable's batches

_INT_MAX = 2**31 - 1024  # mksh counts in 32 bits, and the script adds a little
_MAX_COMMAND_BYTES = 48_000  # well under 65,535: adb gives a request's length in four hexadecimal digits
_SETTLE_EVERY = 8  # launches between removals of unwanted outputs
_CONTROL = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_SETTING = re.compile(
    r"global/(enable_gpu_debug_layers|gpu_debug_app|gpu_debug_layer_app|gpu_debug_layers"
    r"|stay_on_while_plugged_in)|system/screen_off_timeout"
    r"|property/debug\.vulkan\.(layers|khronos_profiles\.settings_path)"
    r"|property/debug\.mali\.statistics_mode"
)


@dataclass(frozen=True)
class Plan:
    text: bytes
    files: Mapping[str, File]  # by the name under which the phone asks for each


@functools.cache
def source(*names: str) -> str:
    """Joins the named scripts, without their comments and indentation."""
    folder = resources.files(__package__) / "sh"
    lines = (line.strip() for name in names for line in (folder / f"{name}.sh").read_text().splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


def probe_command(app: App, known_boot: str) -> str:
    return (
        _assign(PKG=app.package, ROOT=ROOT) + source("common", "clocks", "probe") + _call("probe", known_boot)
    )


def upkeep_command(app: App, *call: str, fence: Fence | None = None, batch: Batch | None = None) -> str:
    return _head(app, fence, batch) + source("common", "settings", "lock", "upkeep") + _call("upkeep", *call)


def session_command(
    app: App,
    batch: Batch,
    plan: Plan,
    *,
    resuming: bool,
    admission: Admission | None = None,
    gpu_boot: str = "",
) -> tuple[str, bytes]:
    """Returns the command and its input. A plan that fits goes in the command, which saves a round trip."""
    library = _head(app, batch.fence, batch) + source(
        "common", "settings", "lock", "clocks", batch.runner.kind
    )
    worker = source("heat", "worker") + 'work "$@"'
    start = (
        _assign(library=library)
        + f'eval "$library"\nWORKER=$library{shlex.quote(worker)}\n'
        + (_assign(expected_boot=admission.boot_id, gpu_boot=gpu_boot) + source("probe") if admission else "")
        + source("session")
        + _call("session", len(plan.text), "1" if resuming else "")
    )
    whole = f"{start} {shlex.quote(plan.text.decode())}"
    return (whole, b"") if len(whole.encode()) < _MAX_COMMAND_BYTES else (start, plan.text)


def undo_record(snapshot: Mapping[str, str | None]) -> str:
    """Writes a snapshot as the lines that the script's `replay` reads."""
    lines = []
    for key, value in snapshot.items():
        if not _SETTING.fullmatch(key) or re.search(r"[\n\0]", value or ""):
            raise InputError(f"The saved setting {key!r} is not one that nxlab restores.")
        lines.append(f"{key.replace('/', ' ')} {'' if value is None else '=' + value}\n")
    return "".join(lines) + "end"


def make_plan(app: App, batch: Batch) -> Plan:
    """Writes what the script must know of a batch as shell text. Arguments and file names occur only quoted."""
    runner, policy = batch.runner, batch.policy
    service = _service_of(runner, app)
    payloads: list[Payload] = []
    commands: dict[tuple[int, Command], int] = {}  # a sustained batch repeats one hundreds of times
    folders: dict[str, None] = {}
    launches = []
    for number, launch in enumerate(batch.launches, 1):
        if launch.payload not in payloads:
            payloads.append(launch.payload)
        outputs = f"out/{_word(launch.name, 'launch name')}/{OUTPUTS}"
        folders |= dict.fromkeys([outputs, *(_parent(outputs, name) for name in launch.payload.outputs)])
        capture = launch.capture
        launches.append(
            _call(
                "window" if batch.sustain else "launch",
                launch.name,
                f"window {number}" if batch.sustain else f"launch {number} of {len(batch.launches)}",
                commands.setdefault((payloads.index(launch.payload), launch.command), len(commands)),
                _seconds(launch.timeout_s),
                int(launch.keep_outputs),
                *([capture.mode, f"{capture.first}-{capture.last}"] if capture else []),
            )
        )
        if number % _SETTLE_EVERY == 0 and number < len(batch.launches):
            launches.append("settle")
    copied = {(index, name) for index, command in commands for name in command.copied}
    links = []
    for index, payload in enumerate(payloads):
        for name, file in payload.files.items():
            folders[_parent(f"in/{index}", name)] = None
            way = "copy:" if (index, name) in copied else ""
            links += [way + _word(file.sha256, "hash"), f"in/{index}/{PurePosixPath(name)}"]
    blobs = {file.sha256: file for payload in payloads for file in payload.files.values()}
    support = runner.support or Support({}, ())
    for name, file in support.files.items():
        folders[_parent("in/support", name)] = None
        links += [_word(file.sha256, "hash"), f"in/support/{PurePosixPath(name)}"]
        blobs[file.sha256] = file
    if runner.executable:
        if runner.apk or runner.layer or any(launch.capture for launch in batch.launches):
            raise LabError(Fault.LAB, "bad-batch", "A plain executable takes no APK, layer or capture.")
        blobs[runner.executable.sha256] = runner.executable
    text = _assign(
        apk=runner.apk.sha256 if runner.apk else "",
        executable=runner.executable.sha256 if runner.executable else "",
        layer=runner.layer.sha256 if runner.layer else "",
        blobs=" ".join(blobs),
        blobs_kib=min(sum(4 * math.ceil(file.size / 4096) for file in blobs.values()), _INT_MAX),
        cap_kib=min(policy.cache_cap_kib, _INT_MAX),
        allow_uninstall="1" if policy.allow_uninstall else "",
        has_capture="1" if any(launch.capture for launch in batch.launches) else "",
        cooling_s=_seconds(policy.cooling_deadline_s),
        max_redos=policy.max_redos,
        keep_hot="1" if batch.keep_hot or batch.sustain else "",
        announce="1" if batch.announce else "",
        nonce=secrets.token_hex(4),
        max_chip_c=policy.heat.max_chip_c,
        max_skin_c=policy.heat.max_skin_c,
        min_clock_percent=policy.heat.min_clock_percent,
        spare_gpu="" if batch.on_gpu else "1",
        on_cpu="1" if batch.on_cpu else "",
        error_mark=runner.program.error_mark,
    )
    if service:
        text += _assign(
            service=service.name,
            extra=service.extra,
            log_tags=" ".join(app.tags),
            service_tag=service.tag,
            argument_line=service.argument_line,
            calling_line=service.calling_line,
            exit_line=service.exit_line,
            exception_line=service.exception_line,
            stopping_line=service.stopping_line,
        )
    if sustain := batch.sustain:
        text += _assign(
            sustain_s=_seconds(sustain.seconds),
            began="1" if sustain.continues else "",
            safe_chip_c=policy.heat.safe_chip_c,
            safe_skin_c=policy.heat.safe_skin_c,
        )
    text += source("trace") if policy.trace else ""
    text += f"stage_files() {{\n{_call('stage', *(folders or ['out']), '--', *links)}\n}}\n"
    for (index, command), number in commands.items():
        arguments = (*support.arguments, *command.arguments)
        words = [_argument(each, index, for_app=bool(service)) for each in arguments]
        variables = [f"{name}={value}" for name, value in (*support.environment, *command.environment)]
        text += f"command_{number}() {{\n{_call('set', '-A', 'variables', '--', *variables)}\n"
        # Android takes an array as one word, with commas in it.
        text += f"set -A arguments -- {(',' if service else ' ').join(words)}\n}}\n"
    text += "launches() {\n" + " &&\n".join(launches or [":"]) + "\n}"
    parts = {name: file for name, file in (("apk", runner.apk), ("layer", runner.layer)) if file}
    return Plan(text.encode(), blobs | parts)


def _service_of(runner: Runner, app: App) -> Service | None:
    """Another app is refused, because no recovery would stop it or clear its files."""
    if runner.executable:
        return None
    if (service := runner.program.service) and service.app == app:
        return service
    raise LabError(Fault.LAB, "bad-batch", f"{runner.program.title} is not in the app {app.package}.")


def _argument(parts: Argument, payload: int, *, for_app: bool) -> str:
    text = "".join(part for part in parts if isinstance(part, str))
    if _CONTROL.search(text) or (for_app and "," in text):
        unfit = "a comma or a control character" if for_app else "a control character"
        raise InputError(f"The runner cannot be given {text!r}, as it holds {unfit}. Rename the file.")
    folders = {
        Folder.PAYLOAD: f'"$run/in/{payload}"',
        Folder.LAUNCH: '"$folder"',
        Folder.SUPPORT: '"$run/in/support"',
    }
    return "".join(shlex.quote(part) if isinstance(part, str) else folders[part] for part in parts)


def _head(app: App, fence: Fence | None, batch: Batch | None) -> str:
    epoch = _word(fence.epoch, "epoch") if fence else ""
    return _assign(
        PKG=app.package,
        ROOT=ROOT,
        SHELL_FILES=SHELL_FILES,
        epoch=epoch,
        number=f"{fence.number:020d}" if fence else "",
        key=f"{epoch}.{_word(batch.attempt, 'attempt')}.{batch.index}" if batch else "",
        APP=source("app"),
    )


def _parent(folder: str, name: str) -> str:
    if not is_confined(name) or not PurePosixPath(name).name or _CONTROL.search(name):
        raise InputError(
            f"The workload's file name {name!r} leaves its folder or holds a control character. Rename it."
        )
    return str(PurePosixPath(folder, name).parent)


def _word(text: str, what: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}", text):
        raise LabError(Fault.LAB, "bad-batch", f"The {what} {text!r} is not safe as a file name.")
    return text


def _seconds(duration_s: float) -> int:
    return math.ceil(min(duration_s, _INT_MAX))


def _assign(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def _call(*words: object) -> str:
    return shlex.join(map(str, words))
