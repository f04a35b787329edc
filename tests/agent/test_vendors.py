"""What Android and its vendors do to a run, and the evidence that is kept of it."""

import pytest

from agent.rig import EMPTY, LAYER_ON, WARM, batch_of, error_of, launch_of, verdict
from nxlab.runtimes.scenario.profile import PROFILING
from nxlab_agent.android.faults import Seen, launch_error
from nxlab_agent.android.readings import parse_exits
from nxlab_agent.android.records import parse_records
from nxlab_agent.contract import EVIDENCE


def kept(rig, name):
    return (rig.folder / EVIDENCE / name).read_text()


def test_a_lost_exit_line_is_the_devices_fault_and_is_seen_at_once(rig, faults, owner):
    faults.fault("lose-exit-line")
    error = rig.run(rig.batch(rig.launch(timeout_s=3600))).launches[0].error
    assert verdict(error) == ("device", "exit-line-lost")
    assert (rig.folder / "t1" / PROFILING).stat().st_size
    rig.assert_state(owner)


def test_a_timeout_is_no_hang_if_the_runner_wrote_its_last_file():
    """The log can drop the line that follows the exit line too."""
    launch, log = (
        launch_of("t1", EMPTY, 3, 5),
        "12-25 10:00:00.000 7 8 I ScenarioService: arg=/out/t1/x",
    )
    errors = [
        launch_error("p", batch_of(launch), launch, Seen("hang", log, finished=f)) for f in (False, True)
    ]
    assert list(map(verdict, errors)) == [("workload", "hang"), ("device", "exit-line-lost")]


def test_a_kill_by_the_system_is_no_crash_and_its_evidence_is_kept(rig, faults, owner):
    rig.driver.probe()
    faults.fault("killed")
    error = rig.run().launches[0].error
    assert verdict(error) == ("device", "killed") and "LOW_MEMORY" in error.message
    assert faults.device.hardware_id in error.message and rig.serial not in error.message
    assert "ActivityManager: Process" in kept(rig, "logcat.txt")
    assert "reason=3 (LOW_MEMORY)" in kept(rig, "exit-reason.txt")
    assert parse_records(kept(rig, "report.txt").encode())["t1/outcome"] == "crash"
    rig.assert_state(owner)


@pytest.mark.parametrize(
    ("reason", "is_kill"),
    [
        ("3 (LOW_MEMORY) subreason=0 (UNKNOWN) status=0", True),
        ("13 (OTHER KILLS BY SYSTEM) subreason=6 (MEMORY PRESSURE) status=0", True),
        ("2 (SIGNALED) status=9", True),
        ("2 (SIGNALED) status=11", False),
        ("5 (APP CRASH(NATIVE)) subreason=0 (UNKNOWN) status=6", False),
        ("1 (EXIT_SELF) subreason=0 (UNKNOWN) status=1", False),
    ],
)
def test_exit_reasons(reason, is_kill):
    entry = "  ApplicationExitInfo #{}:\n    pid=77 realUid=10336\n    process=a reason={}\n"
    dump = entry.format(0, reason) + entry.format(1, "10 (USER REQUESTED) status=0")
    (found,) = parse_exits(dump).values()
    assert found.is_kill is is_kill and reason.startswith(f"{found.reason} ({found.name}) ")
    assert all(parse_exits(dump[:end]).keys() <= {77} for end in range(len(dump)))


def test_with_settings_blocked_timings_run_and_say_what_was_not_held(rig, faults, owner):
    faults.fault("settings-blocked")
    result = rig.run()
    assert result.launches[0].error is None
    assert result.conditions["settings_refused"] == "stay_on_while_plugged_in"
    rig.assert_state(owner)

    error = error_of(rig.run, rig.batch(rig.launch("t2"), rig.launch("c1", capture=WARM)))
    assert (error.code, error.needs_person) == ("settings-blocked", True)
    assert "USB debugging (Security settings)" in error.message and "--no-capture" in error.message
    assert (rig.folder / "t2" / PROFILING).exists() and "SecurityException" in kept(rig, "exit-reason.txt")
    rig.assert_state(owner)


def test_with_settings_blocked_timings_need_the_layer_to_be_off_for_the_runner(rig, faults):
    rig.shell(LAYER_ON)
    faults.fault("settings-blocked")
    assert error_of(rig.run).code == "settings-blocked"
    faults.fault("clear")
    rig.shell("settings put global gpu_debug_app org.example")
    before = rig.state()
    faults.fault("settings-blocked")
    assert rig.run().launches[0].error is None and faults.launches()[-1]["layer"] is False
    rig.assert_state(before)


def test_a_performance_mode_refused_in_other_words_needs_no_undoing(rig, faults, owner):
    faults.fault("power-denied")
    result = rig.run()
    assert result.launches[0].error is None and result.conditions["fixed_performance"] is False
    assert not rig.driver.probe().health.dirty
    rig.assert_state(owner)
    rig.driver.restore(rig.driver.snapshot())


def test_a_batch_whose_worker_was_killed_keeps_its_report_so_far(rig, faults):
    future, _ = rig.start(rig.batch(rig.endless()))
    faults.fault("adbd-restart")
    assert error_of(future.result).code == "device-lost"
    assert "endless/before" in kept(rig, "report.txt") and "Start proc" in kept(rig, "logcat.txt")
