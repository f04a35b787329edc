"""Other apps' lines of the log are never kept, except in a checkup."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.test_parsers import LINE, logged
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent.android import evidence
from nxlab_agent.android.script import SHELL_FILES
from support.virtual import PACKAGE

OURS = [
    logged(
        900, "ActivityManager", f"Start proc 500:{PACKAGE}/u0a123 for service {{{PACKAGE}/{PACKAGE}.Main}}"
    ),
    logged(500, "mali", "GPU fault"),
    logged(500, "ScenarioService", "calling runScenarioRunner"),
    logged(0, "mali 1f000000.mali", "Unhandled Page fault in AS1", "E"),
    logged(510, "DEBUG", "*** *** ***", "F"),
    logged(510, "DEBUG", f"pid: 500, tid: 501, name: Thread-2  >>> {PACKAGE} <<<", "F"),
    logged(520, "AndroidRuntime", "FATAL EXCEPTION: main", "E"),
    logged(520, "AndroidRuntime", f"Process: {PACKAGE}, PID: 520", "E"),
    logged(530, "libc", "Fatal signal 11", "F"),
    logged(531, "DEBUG", f"pid: 530, tid: 530, name: 0a1b  >>> {SHELL_FILES}/cache/0a1b <<<", "F"),
    logged(300, "lowmemorykiller", f"Kill '{PACKAGE}' (500), uid 10123, oom_score_adj 200"),
]
OTHERS = [
    logged(700, "Bank", "balance 12"),
    logged(510, "Bank", "with the pid of a crash's reporter"),
    logged(700, "Launcher", f"installed: {PACKAGE}"),
    logged(700, "vulkan", "searching for layers in '/data/app/org.bank'"),
    logged(700, "mali", "context made"),
    logged(700, "AndroidRuntime", "Process: org.bank, PID: 700", "E"),
    logged(710, "DEBUG", "pid: 700, tid: 700, name: bank  >>> org.bank <<<", "F"),
    logged(900, "ActivityManager", "Start proc 701:org.bank/u0a7 for activity"),
    logged(900, "ActivityManager", f"Killing 700:org.bank/u0a7 (adj 900): to make room for {PACKAGE}"),
    logged(0, "mali 1f000000.mali", "fault in the context of org.bank", "E"),
    logged(0, "wlan", "joined Home"),
]
OTHERS_LINES = st.sampled_from(OTHERS) | st.builds(logged, st.just(800), st.just("App"), LINE)


@given(st.lists(st.lists(OTHERS_LINES, max_size=3), min_size=len(OURS), max_size=len(OURS)))
def test_only_lines_about_the_runner_are_kept(between):
    log = "".join("".join(others) + ours for others, ours in zip(between, OURS, strict=True))
    assert (
        evidence.of_system(f"the end of a cut line\n{log}", APP)
        == evidence.of_launch(log, APP)
        == "".join(OURS)
    )


def test_an_app_that_gets_the_runners_pid_later_is_not_the_runner():
    later = logged(900, "ActivityManager", "Start proc 500:org.bank/u0a7") + logged(500, "Bank", "balance 12")
    assert evidence.of_system("".join(OURS) + later, APP) == "".join(OURS)


def test_what_an_executable_printed_is_its_own():
    printed = "[Scenario-Runner] ERROR: no such file\n\nmore"
    assert evidence.of_launch(printed, APP) == printed


@pytest.mark.parametrize("checkup", [False, True])
def test_a_failed_batch_keeps_another_apps_lines_only_in_a_checkup(rig, faults, checkup):
    future, _ = rig.start(rig.batch(rig.endless(), trace=checkup))
    for tag in ("Bank", "AndroidRuntime", "vulkan", "DEBUG"):
        rig.shell(f"log -p f -t {tag} 'planted: No space left for my password'")
    faults.as_root(f"kill -KILL $(pidof {PACKAGE})")
    error = future.result().launches[0].error
    assert error.code == "killed" and "planted" not in error.message
    texts = {path.name: path.read_bytes() for path in rig.folder.rglob("*") if path.is_file()}
    assert b"has died" in texts["logcat.txt"] and b"calling runScenarioRunner" in texts["report.txt"]
    planted = {name for name, text in texts.items() if b"planted" in text}
    assert planted == ({"logcat.txt", "report.txt"} if checkup else set())
