import threading
import uuid

import pytest

from nxlab.containers import sandbox
from nxlab.containers.sandbox import Limits
from nxlab.errors import CancelledError, InputError, LabError
from support.images import built, lab_images

pytestmark = pytest.mark.docker


@pytest.fixture
def run():
    """Runs a shell script, and checks afterwards that no container is left."""
    client, label = lab_images().client, uuid.uuid4().hex

    def run(script, **options):
        return sandbox.run(client, built("base").id, ["sh", "-c", script], labels={"test": label}, **options)

    yield run
    assert client.api.containers(all=True, filters={"label": f"test={label}"}) == []


def test_files_go_in_and_come_back_even_after_a_failure(run, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/tool é.sh").write_text("#!/bin/sh\ncat note")
    (tmp_path / "in/deep/tool é.sh").chmod(0o700)
    script = (
        "mkdir /work/out/a; tools/deep/tool* >/work/out/a/b; printf 'x\\033[2Jy\\r\\n50%%\\rdone' >&2; exit 3"
    )
    outcome = run(script, inputs={"tools": tmp_path / "in", "note": b"hello"}, out=tmp_path / "out")
    assert outcome == sandbox.Exit(3, out_of_memory=False, timed_out=False, tail="xy\n50%\ndone")
    assert (tmp_path / "out/a/b").read_text() == "hello"


def test_it_has_no_root_capability_network_or_writable_system(run):
    script = "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls /sys/class/net/*/operstate; touch /var/tmp/x"
    lines = run(f"({script}) 2>&1").tail.splitlines()
    assert lines[:3] == ["65534", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"]
    assert "/sys/class/net/lo/operstate" in lines and not any("eth" in line for line in lines)
    assert "Read-only file system" in lines[-1]


def test_memory_time_and_a_plain_kill_are_told_apart(run, tmp_path):
    starved = run("python3 -c 'b\"x\" * 200_000_000'", limits=Limits(memory_bytes=48 * 1024**2))
    assert (starved.out_of_memory, starved.timed_out, starved.ok) == (True, False, False)
    late = run("sleep 600", limits=Limits(timeout_s=0.5), out=tmp_path)
    assert (late.exit_code, late.out_of_memory, late.timed_out) == (None, False, True)
    killed = run("kill -9 $$")
    assert (killed.exit_code, killed.out_of_memory, killed.timed_out) == (137, False, False)


def test_processes_are_limited(run):
    assert "Cannot fork" in run("for n in $(seq 40); do sleep 60 & done", limits=Limits(pids=20)).tail


def test_lines_are_live_and_cancel_ends_it(run):
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        run("echo started; sleep 600", progress=lambda line: cancel.set(), cancel=cancel)


def test_links_and_oversized_results_are_refused(run, tmp_path):
    with pytest.raises(LabError, match="not a plain file"):
        run("ln -s /etc/passwd /work/out/result", out=tmp_path)
    with pytest.raises(LabError, match="exceed"):
        run("cd /work/out; truncate -s 90K a b", out=tmp_path, limits=Limits(output_bytes=100_000))
    assert list(tmp_path.iterdir()) == []


def test_bad_inputs_are_named(run, tmp_path):
    with pytest.raises(InputError, match="leaves its folder"):
        run("true", inputs={"../x": b""})
    with pytest.raises(InputError, match="absent is not a file"):
        run("true", inputs={"x": tmp_path / "absent"})


def test_what_a_killed_coordinator_left_long_ago_is_removed(run):
    client = lab_images().client
    old = sandbox.create(client, built("base").id, ["true"], Limits(timeout_s=-(10**6)))
    run("true")
    assert client.api.containers(all=True, filters={"id": old}) == []
