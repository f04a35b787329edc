"""A new user's first commands, outside the checkout."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from support.lab import LabFolder
from support.needs import program
from support.workloads import sha256

ROOT = Path(__file__).parents[2]


def run(*command, **more):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **more)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """A repository of the tree as it is now, edits included."""
    folder = tmp_path / "nxlab"
    for name in run(program("git"), "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "-m", "The tree"]):
        run(*git, *step)
    return folder


def readme_commands(heading):
    section = (ROOT / "README.md").read_text().partition(heading)[2]
    return [
        shlex.split(line, comments=True)
        for line in re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].splitlines()
    ]


@pytest.mark.docker
def test_make_demo_with_docker_and_without(checkout, tmp_path):
    demo, test = readme_commands("# nxlab")
    assert (demo, test) == (["make", "demo"], ["make", "test"])
    with LabFolder(tmp_path / "home") as lab:
        shown = run(*demo, cwd=checkout, env=lab.environment)
        assert shown.count("virtual)  passed") == shown.count("equal to MLIA's") == 2
        assert "virtual down" in shown
    with LabFolder(tmp_path / "bare", environment={"DOCKER_HOST": f"unix://{tmp_path}/no-engine"}) as lab:
        shown = run(*demo, cwd=checkout, env=lab.environment)
        assert all(words in shown for words in ("host (", "correct", "Left out"))


@pytest.mark.docker
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_the_quick_start_from_an_installed_package(checkout, tmp_path, source):
    uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
    wanted = f"git+{checkout.as_uri()}"
    if source == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", tmp_path / "dist", checkout)
        (wanted,) = (tmp_path / "dist").glob("*.whl")
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", tmp_path / "env" / "bin" / "python", wanted)
    shutil.rmtree(checkout)
    (work := tmp_path / "my work").mkdir()
    with LabFolder(tmp_path / "home") as lab:
        environment = {**lab.environment, "PATH": f"{tmp_path / 'env' / 'bin'}:{lab.environment['PATH']}"}
        commands = readme_commands("## Quick start")
        # Both sources install the same files, so one goes only as far as its first result.
        shown = [
            run(*command, cwd=work, env=environment) for command in commands[: 2 if source == "git" else None]
        ]
    assert "equal to MLIA's" in shown[1]
    if source == "wheel":
        assert "model.py:" in shown[2]
        assert list((work / "result").glob("*/capture/capture.json"))


def test_the_client_alone_uses_a_teams_lab_and_says_what_it_lacks(checkout, tmp_path):
    uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    python, nxlab = tmp_path / "env/bin/python", tmp_path / "env/bin/nxlab"
    run(*uv, "pip", "install", "--python", python, f"git+{checkout.as_uri()}#subdirectory=client")
    modules = "[one.name for top in (cli, client) for one in pkgutil.iter_modules(top.__path__, top.__name__ + '.')]"
    imports = f"[__import__(name) for name in {modules} if not name.endswith(('__main__', '.arrays'))]"
    run(python, "-c", f"import pkgutil; from nxlab import cli, client; {imports}", cwd=tmp_path)
    assert subprocess.run([python, "-c", "import numpy"], capture_output=True).returncode == 1

    with LabFolder(tmp_path / "home", "host_device = true\n") as lab:
        alone = subprocess.run([nxlab, "jobs"], env=lab.environment, capture_output=True, text=True)
        assert alone.returncode == 2 and "NXLAB_URL" in alone.stderr
        remote = {
            "NXLAB_URL": lab.serve(),
            "NXLAB_TOKEN": lab.client.create_token("ci", "submitter")["token"],
        }
        run(nxlab, "init", "demo", cwd=tmp_path)
        (frames := tmp_path / "frames").mkdir()
        for number in range(40):  # enough to be sent together
            Image.new("RGB", (64, 64), (number, 9, 9)).save(frames / f"{number}.png")
        options = {"cwd": tmp_path, "env": lab.environment | remote}
        run(nxlab, "suite", "add", "demo/suite.toml", **options)
        started = run(
            nxlab,
            "submit",
            "demo/workload",
            "--dataset",
            frames,
            "--device",
            "kind=host",
            "--detach",
            **options,
        )
        (job,) = lab.client.jobs()["jobs"]
        assert job["id"] in started and job["id"] in run(nxlab, "status", job["id"], **options)
        lab.client.cancel(job["id"])
        stored = {path.name for path in (lab.home / "artifacts").rglob("*")}
        assert {sha256(path) for path in frames.iterdir()} <= stored
