"""`nxlab bisect`, and the commit that a submit records, on a scripted virtual device."""

import shutil
import subprocess

import pytest

from support.scripted import SHARPEN
from support.workloads import VGFS

QUICK = ["--device", "kind=virtual", "--repeat", 3, "--warmup", 1, "--no-mlia", "--no-capture"]


class Repository:
    def __init__(self, root):
        self.root, self.commits = root, {}
        self.workload = shutil.copytree(SHARPEN, root / "my net", ignore=shutil.ignore_patterns("expected"))
        (root / ".gitignore").write_text("blurred.png\n")
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *words):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        return subprocess.check_output(["git", *identity, "-C", self.root, *words], text=True).strip()

    def commit(self, title, name="notes.txt", content=None):
        (self.workload / name).write_bytes(content or title.encode())
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", title)
        self.commits[title] = self.git("rev-parse", "HEAD")

    def state(self):
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "checkout")
    light, heavy = (path.read_bytes() for path in (SHARPEN / "sharpen.vgf", VGFS / "heavier.vgf"))
    repository.commit("start")
    repository.commit("notes")
    repository.commit("more notes")
    repository.commit("broken", "sharpen.vgf", b"not a graph")
    repository.commit("mended", "sharpen.vgf", light)
    repository.commit("heavier", "sharpen.vgf", heavy)
    repository.commit("last notes")
    return repository


@pytest.mark.docker
def test_it_steps_round_a_broken_commit_touches_nothing_and_resumes(lab, repository):
    lab.client.virtual_up(1, script={"launch_noise": 0.001, "ms_per_megacycle": 1000})
    commits = repository.commits
    (repository.workload / "sharpen.vgf").write_text("work in progress")
    before, words = repository.state(), ["bisect", repository.workload, "--good", commits["start"], *QUICK]
    found = lab.json(*words, "--bad", "main")
    assert (found["culprit"], found["candidates"]) == (commits["heavier"], [commits["heavier"]])
    steps = {found["titles"][step["commit"]]: step for step in found["steps"]}
    assert steps["broken"]["verdict"] == "skipped" and "sharpen.vgf" in steps["broken"]["note"]
    assert (steps["mended"]["verdict"], steps["mended"]["job"]) == ("same", None)
    assert repository.state() == before

    jobs = lab.client.jobs(100)["jobs"]
    assert jobs[0]["labels"] == {
        "commit": commits["last notes"],
        "dirty": "false",
        "source": "my net/scenario.json",
    }
    assert f"The commit is {commits['heavier']}: heavier" in lab.run(*words, "--bad", "HEAD").stdout
    assert lab.client.jobs(100)["jobs"] == jobs

    assert "no worse" in lab.run(*words, "--bad", commits["mended"], code=4).stdout
    repository.git("checkout", "--quiet", "--force", commits["broken"])
    repository.commit("mended and heavier", "sharpen.vgf", (VGFS / "heavier.vgf").read_bytes())
    found = lab.json(*words, "--bad", "HEAD", code=4)
    assert (found["culprit"], found["candidates"]) == (
        None,
        [commits["broken"], commits["mended and heavier"]],
    )


def test_what_cannot_be_searched_is_refused(lab, repository, tmp_path):
    def refusal(path, good, bad):
        return lab.json("bisect", path, "--good", good, "--bad", bad, code=2)["error"]["message"]

    assert "not in a git checkout" in refusal(tmp_path, "a", "b")
    assert "no commit '--all'" in refusal(repository.workload, "--all", "main")
    assert "not an ancestor" in refusal(repository.workload, "main", "main~2")
    assert "has no elsewhere" in refusal(repository.root / "elsewhere", "main~2", "main")


def test_an_upload_is_dirty_only_if_one_of_its_own_files_differs(lab, repository, tmp_path):
    def origin(path=repository.workload):
        return lab.client.subject(path)["upload"].get("origin")

    (repository.workload / "notes.txt").write_text("not part of the workload")
    assert (origin()["commit"], origin()["dirty"]) == (repository.commits["last notes"], False)
    shutil.copy(SHARPEN / "sharpen.vgf", repository.workload)
    assert origin()["dirty"]
    assert origin(shutil.copytree(repository.workload, repository.root / "untracked")) is None
    assert origin(shutil.copytree(repository.workload, tmp_path / "outside")) is None
