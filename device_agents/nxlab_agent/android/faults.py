"""Turns what the script reports into errors that say whose fault it is, and what to do."""

import re
from dataclasses import dataclass

from nxlab_agent.android.readings import (
    SIGKILL,
    LogLine,
    parse_exits,
    parse_free_kib,
    parse_log,
    parse_thermal,
)
from nxlab_agent.contract import App, Batch, Exit, Launch, Program, Service
from nxlab_agent.errors import Fault, LabError

_FULL_BELOW_KIB = 1024
_NO_SPACE = re.compile(r"No space left|not enough space|INSUFFICIENT_STORAGE|quota exceeded", re.I)
_BAD_STORAGE = re.compile(r"Input/output error|I/O error|Read-only file system")
_CANNOT_START = re.compile(r"CANNOT LINK EXECUTABLE|not executable|error while loading shared libraries")
_SIGNALLED = range(129, 255)  # the shell adds 128 to a signal's number
_SIGNALS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_ADD_RUNNER = "`nxlab runner add APK --layer FILE --name NAME`"

SETTINGS_CURE = (
    "In Developer options, turn on 'USB debugging (Security settings)' or its equivalent; "
    "Xiaomi may want an account and a SIM for it."
)
CAP_CURE = (
    "Let it cool, and switch battery saver off. If its limit always stands this low, "
    "lower min_clock_percent in lab.toml."
)

# By the script's error keyword: the fault, the code, and the message that follows the phone's name.
_PROBLEMS = {
    "busy": (Fault.LAB, "busy", "is in use by another lab or attempt (epoch {detail})."),
    "stale-fence": (Fault.LAB, "stale-fence", "has been taken over by a later attempt."),
    "no-runner": (Fault.LAB, "no-runner", f"has no runner app. Register one with {_ADD_RUNNER}."),
    "no-layer": (
        Fault.LAB,
        "no-layer",
        f"has no capture layer. Register one with {_ADD_RUNNER}, or submit with --no-capture.",
    ),
    "booting": (Fault.DEVICE, "booting", "has not finished booting."),
    "interrupted": (
        Fault.DEVICE,
        "device-lost",
        "was lost during its batch, as after a reboot or a restart of adbd. Its settings are restored. "
        "{detail}",
    ),
    "cut": (Fault.DEVICE, "cut-transfer", "did not receive a transfer whole: {detail}."),
    "store": (Fault.DEVICE, "cut-transfer", "could not store the files it was sent: {detail}"),
    "write": (Fault.DEVICE, "storage", "could not write {detail}"),
    "lock": (Fault.DEVICE, "storage", "could not lock /data/local/tmp: {detail}."),
    "app": (Fault.DEVICE, "storage", "could not use the runner's folder: {detail}"),
    "packages": (Fault.DEVICE, "system-service", "could not look up the runner's APK: {detail}"),
    "stop": (Fault.DEVICE, "system-service", "could not stop the runner: {detail}"),
    "settings": (Fault.DEVICE, "settings", "would not read or change a setting: {detail}"),
    "layer-on": (Fault.DEVICE, "layer-on", "cannot be timed with the capture layer off: {detail}."),
    "install": (Fault.DEVICE, "install-failed", "could not install the runner: {detail}"),
}


@dataclass(frozen=True)
class Seen:
    """The script saw this of one launch."""

    outcome: str
    log: str = ""
    thermal: str = ""
    df: str = ""
    ending: str = ""  # an executable's exit code, or Android's account of the app's exits
    finished: bool = False  # the program wrote its last result file


def problem_error(device: str, app: App, problem: str, df: str = "") -> LabError:
    """`problem` is the script's error keyword, then any detail."""
    word, _, detail = problem.partition(" ")
    detail = brief(detail)
    kind, code, sentence = _PROBLEMS.get(word, (Fault.DEVICE, "script-failed", "failed: {detail}"))
    if kind is Fault.DEVICE and word != "locked" and _is_full(problem, df):
        return _disk_full(device)
    if word == "locked" or (word == "app" and "couldn't stat" in detail):
        return _person(device, "locked", "has not been unlocked since it started. Unlock it once.")
    if word == "masked":
        cure = f"has the property {detail}, which overrides the layer's settings. Restart it."
        return _person(device, "layer-overridden", cure)
    if word == "app" and "not debuggable" in detail:
        cure = f"Run `adb uninstall {app.package}`, and register a debug build with {_ADD_RUNNER}."
        return _person(device, "not-debuggable", f"has a runner that is not debuggable. {cure}")
    if word == "settings" and "SecurityException" in detail:
        cure = (
            f"{SETTINGS_CURE} Until then, submit with --no-capture, or use a plain executable as the runner."
        )
        return _person(device, "settings-blocked", f"does not let adb change settings. {cure}")
    if word == "install" and (error := _install_error(device, app, detail)):
        return error
    return LabError(kind, code, f"{device} {sentence.format(detail=detail)}".strip())


def launch_error(device: str, batch: Batch, launch: Launch, seen: Seen) -> LabError | None:
    """Finds the faults of the phone and of the build. The program judges any ending that was its own."""
    if seen.outcome in ("too-hot", "throttled"):
        return _heat_error(device, batch, launch, seen)
    program = batch.runner.program
    if program.service and not batch.runner.executable:
        return _app_error(device, program, program.service, launch, seen)
    return _executable_error(device, program, launch, seen)


def _executable_error(device: str, program: Program, launch: Launch, seen: Seen) -> LabError | None:
    where, log = f"in {launch.name} on {device}", seen.log
    if seen.outcome == "hang":
        return _hang(program, launch, where)
    if seen.outcome not in ("ok", "failed") or not seen.ending.isdecimal():
        return LabError(
            Fault.DEVICE, "script-failed", f"{device} failed: {launch.name} ended as {seen.outcome}"
        )
    code, mark = int(seen.ending), program.error_mark
    errors = [line.partition(mark)[2] for line in log.split("\n") if mark in line]
    cause = brief(" ".join(errors[:4]) or log[-300:])
    if code == 0 and (seen.finished or not launch.command.results):
        return program.judge_exit(Exit(where, code, None, cause, log))
    if error := _storage_error(device, where, seen, cause):
        return error
    cure = f"Register {program.title}'s build for this device with `nxlab runner add`."
    if code == 0:
        message = f"The executable ended {where} with exit code 0 and no {launch.command.results[-1]}. {cure}"
        return LabError(Fault.LAB, "broken-runner", message)
    if code in (126, 127) or _CANNOT_START.search(log):
        cause = re.sub(r"\S*/cache/[0-9a-f]{64}", "it", cause)
        return LabError(Fault.LAB, "broken-runner", f"{device} cannot start the executable: {cause}. {cure}")
    if code not in _SIGNALLED:
        return program.judge_exit(Exit(where, code, None, cause, log))
    if (signal := code - 128) == SIGKILL:
        return _killed(where, "SIGKILL")
    return program.judge_exit(Exit(where, None, _SIGNALS.get(signal, f"signal {signal}"), cause, log))


def _app_error(
    device: str, program: Program, service: Service, launch: Launch, seen: Seen
) -> LabError | None:
    """A launch can pass only if the script saw a clean end and the log confirms it."""
    where, outcome, log, finished = f"in {launch.name} on {device}", seen.outcome, seen.log, seen.finished
    everything = parse_log(log)
    own = _own_lines(everything, service, launch.name)
    cause = _cause(own, program)
    codes = [
        line.text.removeprefix(service.exit_line)
        for line in own
        if line.tag == service.tag and line.text.startswith(service.exit_line)
    ]
    if outcome == "ok" and codes == ["0"]:
        return program.judge_exit(Exit(where, 0, None, cause, log))
    if outcome == "exit-lost" and not finished and cause:
        outcome = "failed"  # its own error is proof enough
    if outcome in ("failed", "crash") and (error := _storage_error(device, where, seen, cause)):
        return error
    death = parse_exits(seen.ending).get(own[0].pid) if own else None
    match outcome:
        case "crash" if death and death.is_kill:
            return _killed(where, death.name)
        case "exit-lost" | "hang" if outcome == "exit-lost" or finished:
            message = (
                f"The runner ended {where}, but Android's log lost its exit line, so the launch cannot count. "
                "Raise 'Logger buffer sizes' in Developer options, or use a plain executable as the runner."
            )
            return LabError(Fault.DEVICE, "exit-line-lost", message)
        case "hang":
            return _hang(program, launch, where)
        case "failed":
            code = int(codes[0]) if codes and re.fullmatch(r"-?[1-9][0-9]{0,9}", codes[0]) else None
            return program.judge_exit(Exit(where, code, None, cause, log))
        case "crash":
            cause = _cause([line for line in everything if line in own or line.tag == "DEBUG"], program)
            return program.judge_exit(Exit(where, None, "no exit line", cause, log))
        case "broken-runner":
            cause = _cause(everything, program)
            message = f"The runner app crashed as it started {where}: {cause} Check the APK."
            return LabError(Fault.LAB, "broken-runner", message)
        case "refused":
            cure = "Let the app run in the background in the phone's battery or auto-start settings."
            message = f"Android would not start the runner {where}: {brief(log)} {cure}"
            return LabError(Fault.DEVICE, "start-refused", message)
        case "layer-on":
            message = (
                f"The capture layer was loaded {where}, so its timings are void. Something else on the phone "
                "switches it on: look in `adb shell getprop` for debug.vulkan."
            )
            return LabError(Fault.DEVICE, "layer-on", message)
        case "disturbed":
            return LabError(Fault.DEVICE, "disturbed", f"Someone else started the runner {where}.")
        case "log-lost":
            return LabError(Fault.DEVICE, "log-lost", f"logcat ended {where}: {brief(log[-300:])}")
    if any(line.text.startswith(service.exit_line) for line in everything):
        message = f"The only exit line {where} belongs to another run; this one never started."
        return LabError(Fault.DEVICE, "stale-exit", message)
    message = f"The runner logged nothing {where}. Check that logging is on in Developer options."
    return LabError(Fault.DEVICE, "no-start", message)


def _hang(program: Program, launch: Launch, where: str) -> LabError:
    message = (
        f"{program.title} was stopped after {launch.timeout_s:g} s {where}. "
        "If the workload is only slow, raise --timeout or lower --repeat."
    )
    return LabError(Fault.WORKLOAD, "hang", message)


def _heat_error(device: str, batch: Batch, launch: Launch, seen: Seen) -> LabError:
    where, heat, policy = f"in {launch.name} on {device}", parse_thermal(seen.thermal), batch.policy
    if heat.is_capped(policy.heat):
        message = f"The phone was throttled ({heat}) {where}. {CAP_CURE}"
    elif seen.outcome == "too-hot":
        message = (
            f"{device} did not cool within {policy.cooling_deadline_s} s ({heat}) "
            f"before {launch.name}. Give it more air."
        )
    else:
        message = (
            f"The phone was too hot ({heat}) {where}, after {policy.max_redos} redos. "
            "Give it more air, or lower --repeat."
        )
    return LabError(Fault.DEVICE, seen.outcome, message)


def _storage_error(device: str, where: str, seen: Seen, cause: str) -> LabError | None:
    """Full or failing storage is the phone's fault, although it is the program that fails."""
    if _is_full(seen.log, seen.df):
        return _disk_full(device)
    if _BAD_STORAGE.search(cause):
        return LabError(Fault.DEVICE, "storage", f"The phone's storage failed {where}: {cause}")
    return None


def _killed(where: str, reason: str) -> LabError:
    message = (
        f"Android killed the runner {where} ({reason}). Close other apps, and lift the runner's battery "
        "restrictions. If it happens on every phone, the workload may need more memory than they have."
    )
    return LabError(Fault.DEVICE, "killed", message)


def _own_lines(lines: list[LogLine], service: Service, launch_name: str) -> list[LogLine]:
    """Picks the runner process's log lines, from its first mention of this launch's folder."""
    for index, line in enumerate(lines):
        if (
            line.tag == service.tag
            and line.text.startswith(service.argument_line)
            and f"/out/{launch_name}/" in line.text
        ):
            return [each for each in lines[index:] if each.pid == line.pid]
    return []


def _install_error(device: str, app: App, detail: str) -> LabError | None:
    uninstall = (
        f"Run `adb uninstall {app.package}`, which erases its data, or set allow_uninstall in lab.toml."
    )
    if "UPDATE_INCOMPATIBLE" in detail:
        return _person(device, "other-signing-key", f"has a runner signed with another key. {uninstall}")
    if "VERSION_DOWNGRADE" in detail:
        return _person(device, "newer-runner", f"has a newer runner. {uninstall}")
    if re.search(r"USER_RESTRICTED|VERIFICATION_|ABORTED|SecurityException|no answer in time", detail):
        cure = (
            "Confirm the prompt on its screen. In Developer options, allow 'Install via USB', for which Xiaomi "
            "may want an account and a SIM, and turn off 'Verify apps over USB'. A plain executable needs no install."
        )
        return _person(device, "install-blocked", f"blocked the runner's install ({detail}). {cure}")
    if re.search(r"INSTALL_PARSE_FAILED|INVALID_APK|NO_MATCHING_ABIS|OLDER_SDK|Failed to parse", detail):
        message = f"{device} cannot use the runner's APK: {detail} Register another with {_ADD_RUNNER}."
        return LabError(Fault.LAB, "broken-runner", message)
    return None


def _cause(lines: list[LogLine], program: Program) -> str:
    errors = [line.text for line in lines if line.level in "EF" or program.error_mark in line.text]
    return brief(" ".join(text.split(program.error_mark, 1)[-1] for text in errors[:4]))


def brief(text: str) -> str:
    return " ".join(text.split())[:600]


def _is_full(text: str, df: str) -> bool:
    free_kib = parse_free_kib(df)
    return bool(_NO_SPACE.search(text)) or (free_kib is not None and free_kib < _FULL_BELOW_KIB)


def _disk_full(device: str) -> LabError:
    return LabError(Fault.DEVICE, "disk-full", f"{device} is out of storage. Free some space on it.")


def _person(device: str, code: str, sentence: str) -> LabError:
    return LabError(Fault.DEVICE, code, f"{device} {sentence}", needs_person=True)
