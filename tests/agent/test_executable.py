"""Scenario Runner as a plain executable. A virtual device runs the real Linux build."""

from dataclasses import replace

import pytest

from agent.rig import (
    LAYER_ON,
    PATIENT,
    WARM,
    Relay,
    error_of,
    payload_of,
    verdict,
)
from nxlab.runtimes.scenario.runtime import APP, SCENARIO_RUNNER
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.android.script import ROOT, SHELL_FILES
from nxlab_agent.contract import DEVICE_LOG, OUTPUTS, Fence, File, Runner
from nxlab_agent.transport.adb import AdbServer
from support.virtual import wait_until


@pytest.fixture(scope="module")
def executable(request, bench, tmp_path_factory):
    if virtual := bench[2]:
        return File.of(virtual.copy_runner(tmp_path_factory.mktemp("executable") / "scenario-runner"))
    path = request.config.getoption("--phone-executable") or pytest.skip("needs --phone-executable")
    return File.of(request.config.invocation_params.dir / path)


@pytest.fixture
def plain(rig, executable):
    """Makes batches for the executable."""
    return lambda *launches, **options: rig.batch(
        *launches, runner=Runner(SCENARIO_RUNNER, executable=executable), **options
    )


def is_running(rig):
    return rig.shell("ps -A -o args | grep -c '[-]-scenario /data/local' || true") != "0"


def start(rig, batch, driver=None):
    return rig.start(batch, driver, until=lambda: is_running(rig))


def test_it_gives_the_apps_outputs_in_two_calls_and_is_sent_once(rig, plain, executable, owner):
    launches = [rig.launch(f"t{n}", keep_outputs=True) for n in range(2)]
    by_app = rig.run(rig.batch(*launches))
    assert rig.run(plain()).launches[0].error is None
    rig.lines.clear()
    calls = rig.server.counters.calls
    result = rig.run(plain(*launches))
    assert rig.server.counters.calls == calls + 2 and rig.lines == ["launch 1 of 2", "launch 2 of 2"]
    assert [(one.error, one.output_hashes) for one in result.launches] == [
        (None, by_app.launches[0].output_hashes)
    ] * 2
    assert any((rig.folder / "t0" / OUTPUTS).iterdir())
    assert (result.apk_sha256, result.layer_sha256) == (executable.sha256, None)
    assert result.conditions["runner_kind"] == "executable" and "runner_kind" not in by_app.conditions
    rig.assert_state(owner)


def test_it_needs_no_install_setting_or_log(rig, faults, plain):
    rig.shell(LAYER_ON)
    before = rig.state()
    faults.fault("install-blocked", "settings-blocked", "lose-exit-line")
    result = rig.run(plain())
    assert result.launches[0].error is None and "settings_refused" not in result.conditions
    played = faults.launches()[-1]
    assert (played["apk_sha256"], played["layer"], played["fixed_performance"]) == (None, False, True)
    rig.assert_state(before)


def test_a_failure_has_the_runners_message_and_exit_code(rig, plain, owner, tmp_path):
    (tmp_path / "bad.json").write_text("{é")
    bad = payload_of(rig.example, **{"scenario.json": tmp_path / "bad.json"})
    (failed,) = rig.run(plain(rig.launch("t1", bad), rig.launch("t2"))).launches
    assert verdict(failed.error) == ("workload", "runner-failed")
    assert "exit code 255" in failed.error.message and "parse_error" in failed.error.message
    assert "parse_error" in (rig.folder / "t1" / DEVICE_LOG).read_text()
    rig.assert_state(owner)


@pytest.mark.parametrize(
    ("fault", "expected", "said"),
    [
        ("crash", ("workload", "crash"), "SIGSEGV"),
        ("hang", ("workload", "hang"), "stopped after 2 s"),
        ("killed", ("device", "killed"), "SIGKILL"),
    ],
)
def test_how_it_ends_says_whose_fault_it_is(rig, faults, plain, owner, fault, expected, said):
    faults.fault(fault)
    error = rig.run(plain(rig.launch(timeout_s=2 if fault == "hang" else 300))).launches[0].error
    assert verdict(error) == expected and said in error.message
    wait_until(lambda: faults.launches()[-1]["outcome"] == "died")
    rig.assert_state(owner)


def test_a_throttled_launch_is_redone(rig, faults, plain):
    faults.fault("hot-after=1")
    (launch,) = rig.run(plain()).launches
    assert (launch.error, launch.redos) == (None, 1)


def test_a_file_that_is_not_the_runner_is_the_labs_fault(rig, executable, owner, tmp_path):
    head = bytearray(executable.path.read_bytes()[:4096])
    head[18:20] = (43).to_bytes(2, "little")  # a SPARC's
    for content in (head, b"#!/system/bin/sh\nexit 0\n"):
        (tmp_path / "other").write_bytes(content)
        result = rig.run(rig.batch(runner=Runner(SCENARIO_RUNNER, executable=File.of(tmp_path / "other"))))
        assert verdict(result.launches[0].error) == ("lab", "broken-runner")
    rig.assert_state(owner)


def test_last_words_with_no_line_end_are_kept(rig, owner, tmp_path):
    (tmp_path / "other").write_bytes(b"#!/system/bin/sh\nprint -n 'ERROR: no GPU'\nexit 255\n")
    result = rig.run(rig.batch(runner=Runner(SCENARIO_RUNNER, executable=File.of(tmp_path / "other"))))
    assert result.launches[0].error.message.endswith("with exit code 255: no GPU")
    rig.assert_state(owner)


def test_a_damaged_copy_is_sent_again(rig, plain, executable):
    assert rig.run(plain()).launches[0].error is None
    rig.shell(f"sleep 1; truncate -s 1000 {SHELL_FILES}/cache/{executable.sha256}")
    rig.lines.clear()
    assert rig.run(plain()).launches[0].error is None and rig.lines[0].startswith("sending")


def test_it_cannot_capture(rig, plain):
    assert error_of(rig.run, plain(rig.launch(capture=WARM))).code == "bad-batch"


def test_a_cancel_ends_it(rig, plain, owner):
    future, cancel = start(rig, plain(rig.endless()))
    cancel.set()
    assert error_of(future.result).code == "cancelled"
    wait_until(lambda: not is_running(rig))
    rig.assert_state(owner)


def test_one_that_outlives_its_worker_is_ended_by_recovery(rig, plain, owner):
    future, _ = start(rig, plain(rig.endless()))
    rig.shell(f"read -r _ pid _ <{ROOT}/lock; kill -KILL $pid")
    rig.driver.recover(rig.fence())
    error_of(future.result)
    wait_until(lambda: not is_running(rig))
    rig.assert_state(owner)


def test_a_long_batch_outlives_its_connection(rig, plain, owner):
    with Relay(rig.port) as relay:
        driver = AndroidDriver(AdbServer.local("relay", relay.port), rig.serial, APP, PATIENT)
        batch = plain(*(rig.launch(f"t{n}") for n in range(10)))
        result = rig.run(batch, driver, lambda line: line == "launch 1 of 10" and relay.drop())
    assert [each.error for each in result.launches] == [None] * 10
    rig.assert_state(owner)


def test_a_fence_holds_across_the_two_kinds(rig, plain, owner):
    def fenced(batch, number):
        return replace(batch, fence=Fence(rig.epoch, number))

    for later, earlier, number in ((rig.batch, plain, 100), (plain, rig.batch, 200), (rig.batch, plain, 300)):
        assert rig.run(fenced(later(), number)).launches[0].error is None
        assert error_of(rig.run, fenced(earlier(), number - 1)).code == "stale-fence"
    rig.assert_state(owner)
