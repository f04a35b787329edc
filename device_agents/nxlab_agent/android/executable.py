"""Judges a launch of the plain executable, by its exit code and what it printed."""

import re

from nxlab_agent.android import faults
from nxlab_agent.android.readings import SIGKILL
from nxlab_agent.contract import Launch, Policy
from nxlab_agent.errors import Fault, LabError

_SIGNALLED = 128  # the shell adds the signal's number to this
_SIGNALS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_RUNNERS_OWN = 255
_CANNOT_START = re.compile(r"CANNOT LINK EXECUTABLE|not executable|error while loading shared libraries")
_CURE = "Register Scenario Runner's build for this device with `nxlab runner add`."


def launch_error(
    device: str,
    launch: Launch,
    policy: Policy,
    outcome: str,
    log: str,
    thermal: str,
    df: str,
    *,
    ending: str = "",
    finished: bool = False,
) -> LabError | None:
    """None only for exit code 0 with the runner's last file written. `ending` is the exit code."""
    where = f"in {launch.name} on {device}"
    if outcome not in ("ok", "failed") or not ending.isdecimal():
        return faults.script_error(device, launch, policy, outcome, thermal)
    code = int(ending)
    errors = [line.partition("ERROR: ")[2] for line in log.split("\n") if "ERROR: " in line]
    cause = faults.brief(" ".join(errors[:4]) or log[-300:])
    if code == 0 and finished:
        return None
    if error := faults.storage_error(device, where, log, cause, df):
        return error
    if code == 0:
        message = f"The executable ended {where} with exit code 0 and no profile. {_CURE}"
        return LabError(Fault.LAB, "broken-runner", message)
    if code in (126, 127) or _CANNOT_START.search(log):
        cause = re.sub(r"\S*/cache/[0-9a-f]{64}", "it", cause)
        return LabError(Fault.LAB, "broken-runner", f"{device} cannot start the executable: {cause}. {_CURE}")
    if code == _SIGNALLED + SIGKILL:
        return faults.killed(where, "SIGKILL")
    if _SIGNALLED < code < _RUNNERS_OWN:
        name = _SIGNALS.get(code - _SIGNALLED, f"signal {code - _SIGNALLED}")
        return LabError(
            Fault.WORKLOAD, "crash", f"Scenario Runner crashed {where}, with {name}. {cause}".strip()
        )
    message = f"Scenario Runner failed {where}, with exit code {code}: {cause or 'it printed nothing.'}"
    return LabError(Fault.WORKLOAD, "runner-failed", message)
