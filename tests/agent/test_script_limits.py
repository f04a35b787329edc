"""Holds the script to what an unrooted phone allows, where a virtual device would let it get away with more."""

import re
import shlex
from pathlib import Path

import pytest

from agent.rig import EMPTY, launch_of
from nxlab.runtimes.scenario.runtime import APP, SCENARIO_RUNNER
from nxlab_agent.android import script
from nxlab_agent.contract import Batch, Fence, Runner

PARTS = sorted(path.stem for path in (Path(script.__file__).parent / "sh").glob("*.sh"))
# What a rule forbids, the pattern that finds it, and an offence that proves the pattern.
RULES = {
    "hard links": (r"\bln (?!-sf? )|\blink |\bcp -\w*l", "ln a b"),
    "FIFOs": (r"\bmk(fifo|nod)\b", "mkfifo p"),
    "here-documents and ${ ...;}, which need a temporary file": (r"<<|\$\{ ", "cat <<EOF"),
    "nohup, whose default file the app cannot append to": (r"\bnohup\b", "nohup x &"),
    "tools that some toybox builds lack": (r"(^|[|;&(] *|ask )(awk|tr|expr|dd|bc)\b", "a | tr x y"),
    "root": (r"(^|[|;&(] *|ask )(su|chown|mount|setenforce|chcon)\b", "su 0 id"),
    "writes to the kernel's files": (r"> */(sys|proc)/", "print 1 >/sys/x"),
    "a file on either side of run-as": (r"run-as [^|\n]*[<>](?!/dev/null|&)", "run-as $PKG cat x >>$dir/log"),
    "a system service that is not given pipes": (r"(?m)(^|[|;&{] *)(cmd|dumpsys) ", "cmd power x >$dir/log"),
    "flock on a descriptor that mksh closes": (r"flock (-\w+ )*[3-9]", "flock -x 9"),
    "a timeout on a whole line of the log, at which mksh can drop bytes": (
        r"read (?!.*-N 1 ).*-u3 .*-t ",
        "read -u3 -t 1 x",
    ),
    "bytes or fence numbers in 32-bit arithmetic": (
        r"\(\([^)]*\b(bytes|number|its_number|\d{10})\b|\$(bytes|number) -(lt|le|gt|ge)",
        "((bytes > 5))",
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_script_does_not_use(rule):
    pattern, offence = RULES[rule]
    assert re.search(pattern, offence)
    assert [line for line in script.source(*PARTS).splitlines() if re.search(pattern, line)] == []


def test_the_app_is_never_pointed_at_the_shells_files():
    assert not re.search(r"/data/local|\$ROOT|\$dir", script.source("app"))


@pytest.mark.parametrize("count", [0, 100, 400, 1000])
def test_commands_fit_one_adb_request_and_paths_fit_a_property(count):
    launches = tuple(launch_of(f"l{number}", EMPTY, 1, 1) for number in range(count))
    batch = Batch("a" * 100, 0, Fence("e" * 100, 2**63), Runner(SCENARIO_RUNNER), launches)
    command, _ = script.session_command(APP, batch, script.make_plan(APP, batch), resuming=False)
    assert len(command.encode()) < 48_000
    assert len(f"{script.ROOT}/layer-settings.txt") < 92


def test_the_phones_own_shell_parses_the_script_and_has_its_tools(rig):
    rig.shell(f"sh -n -c {shlex.quote(script.source(*PARTS))}")
    tools = (
        "cat cp df find flock fsync head ln ls mkdir mv rename rm setsid sha256sum sleep tar timeout touch"
    )
    android = "cmd dumpsys getprop input logcat reboot run-as setprop"
    assert rig.shell(f"for each in {tools} {android}; do whence $each >/dev/null || echo $each; done") == ""
