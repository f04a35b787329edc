"""The faults that a device can play. The coordinator runs this file too, so it stands alone."""

import re

_COUNT = r"=[1-9]\d{0,5}"
_AMOUNT = r"=(?=.*[1-9])(\d{1,3}|\d{0,3}\.\d{1,9})"
# How each kind is written, and the pattern of its argument.
KINDS = {
    "unplug": "",
    "adbd-restart": "",
    "freeze": "",
    "reboot": "",
    "no-nx": "",
    "hot": "",
    "hot-after=N": _COUNT,
    "hot-gpu": "",
    "warm": "",
    "heats=SECONDS": _AMOUNT,
    "ramp": "",
    "vendor-cap": "",
    "shared-sensor": "",
    "no-sensor": "",
    "drowsy": "",
    "fixed-limit": "",
    "no-fixed-performance": "",
    "power-denied": "",
    "settings-blocked": "",
    "low-battery": "",
    "disk-full": "",
    "locked": "",
    "screen-lock": "",
    "install-blocked": "",
    "install-warns": "",
    "push-fails": "",
    "cut-transfer[=N]": f"({_COUNT})?",
    "crash": "",
    "hang": "",
    "killed": "",
    "lose-exit-line": "",
    "wrong-output": "",
    "no-layer": "",
    "stuck-layer": "",
    "empty-capture": "",
    "zero-capture": "",
    "no-statistics": "",
    "shader-fallback": "",
    "incomplete-capture": "",
    "slow=FACTOR": _AMOUNT,
    "firmware=NAME": r"=[\w.-]{1,40}",
    "clear": "",
}


def parse(text: str) -> tuple[str, str]:
    """The kind and its argument, or ValueError."""
    kind, _, argument = text.partition("=")
    for usage, pattern in KINDS.items():
        if re.fullmatch(re.split(r"[=\[]", usage)[0] + pattern, text, re.ASCII):
            return kind, argument
    raise ValueError(
        f"{text!r} is not a fault. The kinds are: {', '.join(KINDS)}. N, SECONDS and FACTOR are numbers above 0; "
        "NAME is letters, digits, . _ and -."
    )
