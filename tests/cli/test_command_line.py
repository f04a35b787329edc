"""What needs no device: refusals, the private coordinator, and the command line's manners."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys

import click
import numpy as np
import pytest

from nxlab import __version__
from nxlab.cli.main import nxlab
from nxlab.client import private
from nxlab.home import Home
from support.lab import NXLAB, LabFolder
from support.scripted import SHARPEN
from support.virtual import wait_until
from support.workloads import DATA


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["submit", "no-such-folder"], "no-such-folder"),
        (["submit", SHARPEN, "--launches", 0], "--launches"),
        (["submit", SHARPEN, "--device", "modle=x"], "Did you mean 'model'?"),
        (["submit", SHARPEN, "--virtual", 1, "--device", "tag=a"], "not both"),
        (["submit", SHARPEN, "--publish", "main"], "--name"),
        (["submit", SHARPEN, "--label", "commit"], "KEY=VALUE"),
        (["submit", SHARPEN, "--max-latency", "nan"], "finite"),
        (["submit", SHARPEN, "--precision", "int8"], "already exported"),
        (["submit", SHARPEN, "--runner", "nope"], "no runner 'nope'"),
        (["submit", SHARPEN, "--detach", "--out", "x"], "--detach"),
        (["submit", SHARPEN, "--out", SHARPEN / "scenario.json"], "not a writable folder"),
        (["submit", SHARPEN, "--replace", "x=missing.vgf"], "missing.vgf"),
        (
            ["submit", SHARPEN.parent / "models" / "add_sigmoid.py", "--toolchain", "executorch-1.5"],
            "Did you mean",
        ),
        (["submit", SHARPEN, "--input", "a.npy", "--input", "b.npy"], "INPUT=FILE"),
        (["submit", SHARPEN, "--timeout", "5 minutes"], "such as 90, 30m or 2h"),
        (["submit", SHARPEN, "--queue-timeout", "0m"], "above zero"),
        (["compare", SHARPEN], "Give B"),
        (["status", "../../lab"], "Nothing in the lab"),
        (["devices", "drain", "nope"], "no device 'nope'"),
        (["analyze", SHARPEN], "no capture.json"),
        (["sumbit"], "Did you mean 'submit'?"),
    ],
)
def test_bad_input_is_refused_before_there_is_a_job(lab, arguments, said):
    done = lab.run(*arguments, "--json", code=2)
    assert said in done.stderr
    error = json.loads(done.stdout)["error"]
    assert (error["kind"], said in error["message"]) == ("input", True)
    assert lab.client.jobs()["jobs"] == []


def test_an_input_of_the_wrong_type_names_its_file(lab, tmp_path):
    np.save(unsigned := tmp_path / "a=b é.npy", np.zeros((1, 32, 32, 3), np.uint8))
    message = lab.json("submit", DATA / "tiny", "--virtual", 1, "--input", unsigned, code=2)["error"][
        "message"
    ]
    assert all(words in message for words in (unsigned.name, "uint8", "int8"))
    assert "--shape" in lab.run("submit", DATA / "vgf/dynamic.vgf", "--virtual", 1, code=2).stderr


def test_analyze_decodes_a_capture_and_refuses_a_damaged_one(lab, tmp_path):
    capture = shutil.copytree(
        DATA / "tiny-outputs" / "capture-synthetic", tmp_path / "c", copy_function=shutil.copyfile
    )
    by_mlia = json.loads((DATA / "tiny-outputs" / "mlia-output.json").read_text())["results"][0]["metrics"]
    (total,) = (metric["value"] for metric in by_mlia if metric["name"] == "total_cycles")
    analysis = lab.json("analyze", capture, "--no-mlia")
    assert (analysis["dispatches"], analysis["source"]) == (
        [{"index": 0, "total_cycles": total}],
        "synthetic",
    )
    (statistics,) = capture.rglob("statistics_mode1.bin")
    statistics.write_bytes(bytes(statistics.stat().st_size))
    assert "zero" in lab.run("analyze", capture, "--no-mlia", code=2).stderr


def test_the_private_coordinator_is_private_follows_lab_toml_and_exits_when_idle(tmp_path):
    with LabFolder(tmp_path / ("a long name, with é " * 6).strip()) as lab:
        home = Home(lab.home)
        assert lab.json("stop")["stopped"] is False
        assert f"lab: {lab.home}" in lab.run("jobs").stderr
        assert stat.S_IMODE(home.socket().stat().st_mode) == 0o600
        assert stat.S_IMODE(home.socket().parent.stat().st_mode) == 0o700

        lab.configure("[helth]\n")
        assert all(
            words in lab.run("jobs", code=2).stderr for words in ("lab.toml", "Did you mean 'health'?")
        )

        text = "host_device = false\n[server]\nidle_exit_s = 2\n[local]\nenabled = false\n"
        home.settings.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
        assert lab.json("devices")["devices"] == []
        wait_until(lambda: not private.is_running(home))


def test_a_lab_that_is_not_there_is_the_labs_fault(lab):
    assert "NXLAB_URL" in lab.json("jobs", code=3, NXLAB_URL="http://127.0.0.1:1")["error"]["message"]
    assert "https://HOST:PORT" in lab.json("jobs", code=2, NXLAB_URL="lab:8470")["error"]["message"]


def test_sigint_reaches_a_command_that_a_script_put_in_the_background(lab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        environment = {**lab.environment, "NXLAB_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *NXLAB, "jobs"]
        with subprocess.Popen(command, env=environment) as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130


def test_help_imports_nothing_heavy_and_every_command_has_some(lab):
    script = (
        "import sys, nxlab.cli.main as m; m.nxlab(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"httpx", "rich", "numpy", "pydantic"} & set(modules)
    context = click.Context(nxlab)
    assert all(nxlab.get_command(context, name).help for name in nxlab.list_commands(context))
    assert lab.run("--version").stdout == f"nxlab {__version__}\n"


def test_completion(lab):
    assert "_NXLAB_COMPLETE" in lab.run("completion", "bash").stdout
    words = {"_NXLAB_COMPLETE": "bash_complete", "COMP_WORDS": "nxlab submit --queue", "COMP_CWORD": "2"}
    assert lab.run(**words).stdout == "plain,--queue-timeout\n"


def test_colour_only_on_a_terminal_and_never_with_no_color(lab):
    def on_terminal(**environment):
        ours, theirs = os.openpty()
        environment = {**lab.environment, "TERM": "xterm", "NO_COLOR": "", **environment}
        subprocess.run(
            [sys.executable, "-m", "nxlab.cli", "hosts"], env=environment, stdout=theirs, check=True
        )
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            return terminal.read(65536)

    assert b"32m" in on_terminal()
    assert b"32m" not in on_terminal(NO_COLOR="1")
    assert "\x1b" not in lab.run("hosts").stdout


def test_a_name_that_the_pipes_code_page_lacks_is_no_crash(lab, tmp_path):
    assert "? ?" in lab.run("init", tmp_path / "模 型", PYTHONIOENCODING="cp1252").stdout


def test_init_overwrites_nothing(lab, tmp_path):
    written = lab.json("init", tmp_path)["files"]
    assert {"model.py", "suite.toml", "scenario.json"} <= {os.path.basename(path) for path in written}
    (tmp_path / "model.py").write_text("mine")
    assert "nothing was written" in lab.run("init", tmp_path, code=2).stderr
    assert (tmp_path / "model.py").read_text() == "mine"
