"""The stand-ins' wording, exit statuses and permissions."""

import re

import pytest

from support.virtual import PACKAGE, write_apk

pytestmark = pytest.mark.docker


def failure(bench, command):
    done = bench.adb("shell", "-T", command)
    return done.returncode, (done.stdout + done.stderr).decode().strip()


def test_the_shell_has_androids_commands_and_no_more(bench):
    assert bench.shell("id -u; echo $KSH_VERSION").startswith("2000\n@(#)MIRBSD KSH")
    assert bench.shell("for c in bash python3 perl devicectl apt; do command -v $c; done; true") == ""
    assert failure(bench, "/usr/local/bin/devicectl fault hot")[0] == 255
    assert bench.shell("getprop ro.serialno; getprop ro.boot.qemu") == f"{bench.device.hardware_id}\n1"


def test_the_app_and_the_shell_are_kept_apart(bench):
    assert bench.as_app("id -u") == "10123"
    for command in (
        f"ls /data/data/{PACKAGE}",
        f"run-as {PACKAGE} touch /data/local/tmp/x",
        "touch /data/local/tmp/a && ln /data/local/tmp/a /data/local/tmp/b",
        "mkfifo /data/local/tmp/c",
    ):
        assert "Permission denied" in failure(bench, command)[1], command
    assert "SecurityException" in failure(bench, f"run-as {PACKAGE} settings get global x")[1]
    assert bench.shell(f"cd /data/local/tmp; run-as {PACKAGE} echo lost >> log; cat log") == ""
    assert failure(bench, "run-as other.app id") == (1, "run-as: unknown package: other.app")


def test_settings_and_properties(bench):
    steps = ["get global k", "put global k 'a b'", "get global k", "delete global k", "delete global k"]
    said = bench.shell("; ".join(f"settings {step}" for step in steps))
    assert said.splitlines() == ["null", "a b", "Deleted 1 rows", "Deleted 0 rows"]
    assert bench.shell(f"setprop debug.k {'x' * 91}; getprop debug.k; setprop debug.k ''") == "x" * 91
    assert "too long, 92 bytes vs a max of 92" in failure(bench, f"setprop debug.k {'x' * 92}")[1]
    assert failure(bench, "setprop ro.serialno x")[1].startswith(
        "Failed to set property 'ro.serialno' to 'x'."
    )


def test_holding_the_screen_on_does_not_wake_it(bench):
    state = "dumpsys power | grep mWakefulness="
    hold = "settings put global stay_on_while_plugged_in 7"
    assert bench.shell(f"input keyevent SLEEP; {hold}; {state}").endswith("Asleep")
    assert bench.shell(f"input keyevent KEYCODE_WAKEUP; {state}").endswith("Awake")


def test_installs(bench, tmp_path):
    def install(**options):
        done = bench.adb("install", "-r", write_apk(tmp_path / "runner.apk", **options))
        return (done.stdout + done.stderr).decode()

    before = bench.installs()
    assert "INSTALL_FAILED_UPDATE_INCOMPATIBLE" in install(signer="another")
    assert "Success" in install(slowdown=2) and bench.installs() == before + 1
    installed = bench.adb("exec-out", f"path=$(pm path {PACKAGE}); cat ${{path#package:}}").stdout
    assert installed == (tmp_path / "runner.apk").read_bytes()
    assert bench.run().times_ms[1] == 20  # and the app's files were kept
    assert "Success" in install(debuggable=False)
    assert failure(bench, f"run-as {PACKAGE} id") == (1, f"run-as: package not debuggable: {PACKAGE}")
    assert "INSTALL_PARSE_FAILED_NOT_APK" in failure(bench, "echo no | pm install -S 3")[1]

    assert bench.shell(f"pm uninstall {PACKAGE}; pm list packages -3") == "Success"
    assert failure(bench, f"pm path {PACKAGE}") == (1, "")
    status, said = failure(bench, f"am start-foreground-service -n {PACKAGE}/.Main")
    assert status == 255 and re.fullmatch(
        r"Starting service: .*\nError: Not found; no service started\.", said
    )


def test_logcat(bench):
    bench.shell("logcat -c; log -t one a; log -t two -p w b; log -t one -p e c")

    def texts(options):
        return [line for line in bench.shell(f"logcat -v raw {options}").splitlines() if line[0] != "-"]

    assert texts("-d") == ["a", "b", "c"]
    assert texts("-d -s one") == ["a", "c"]
    assert texts("-d '*:W'") == texts("-t 2") == ["b", "c"]
    assert texts("-e '[bc]' -m 1") == ["b"]
    assert texts("-d -b crash") == []
    stamp, pid, *rest = bench.shell("logcat -d -v epoch -v usec -s two").splitlines()[1].split()
    assert rest == [pid, "W", "two", ":", "b"]
    assert texts(f"-T {stamp} -m 2") == ["b", "c"]
    assert texts(f"-d --pid {pid}") == ["b"]
    assert texts("-e late -m 1 & sleep 0.2; log late; wait") == ["late"]


def test_old_log_lines_are_pruned(bench):
    said = bench.shell(
        'logcat -c; log first; long=$(printf %4000s x); for i in $(seq 70); do log "$long"; done; log last; '
        "logcat -d -v raw -e 'first|last'"
    )
    assert said.splitlines() == ["--------- beginning of main", "last"]
