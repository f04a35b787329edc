"""`nxlab bisect`, and the commit that a submit records, on a scripted virtual device."""

import contextlib
import os
import shutil
import subprocess
from functools import partial

import pytest

from nxlab.errors import Fault, LabError
from nxlab.export.request import ExportError
from support import needs
from support.played import write_workload
from support.scripted import SHARPEN
from support.team import refused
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
            "-c",
            "protocol.file.allow=always",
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


@pytest.fixture
def bisect(team):
    """On played phones."""
    wait = team.ann.wait
    team.ann.wait = lambda job: team.bench.drain() or wait(job)
    return partial(team.ann.bisect, device="id=a")


def costing(repository, title, cost_ms, folder="net"):
    write_workload(repository.root / folder, cost_ms)
    repository.commit(title)
    return repository.commits[title]


def test_submodules_are_followed_and_a_missing_one_is_never_guessed_at(team, bisect, tmp_path, monkeypatch):
    nets, outer = Repository(tmp_path / "nets"), Repository(tmp_path / "outer")
    versions = [costing(nets, str(number), cost_ms) for number, cost_ms in enumerate((10, 10.01, 13, 13.01))]
    outer.git("submodule", "--quiet", "add", nets.root, "nets")
    outer.git("config", "submodule.recurse", "true")
    for number, version in enumerate(versions):
        outer.git("-C", "nets", "checkout", "--quiet", version)
        outer.commit(f"takes {number}")
    monkeypatch.chdir(outer.root)
    before = outer.state()
    assert bisect("nets/net", "main~3", "main")["culprit"] == outer.commits["takes 2"]
    assert outer.state() == before
    monkeypatch.chdir(outer.root / "nets")
    assert bisect("net", versions[0], versions[3])["culprit"] == versions[2]

    outer.git("clone", "--quiet", ".", tmp_path / "without")
    with pytest.raises(LabError, match="submodule nets differs"):
        bisect(tmp_path / "without/my net", "main~3", "main")

    monkeypatch.chdir(outer.root)
    outer.git("checkout", "--quiet", "main~2")
    outer.git("update-index", "--cacheinfo", f"160000,{'1' * 40},nets")
    outer.git("commit", "--quiet", "--message", "takes one that was never fetched")
    unknown = outer.git("rev-parse", "HEAD")
    with pytest.raises(LabError, match="lacks commit 1111111111 of the submodule nets"):
        bisect("nets/net", "main~3", "HEAD")
    outer.git("-C", "nets", "checkout", "--quiet", versions[2])
    outer.commit("heavier")
    assert bisect("nets/net", "main~3", "HEAD")["candidates"] == [unknown, outer.commits["heavier"]]


def test_a_link_leads_where_each_commit_says(bisect, tmp_path):
    repository = Repository(tmp_path / "checkout")
    for name, cost_ms in (("small", 10), ("large", 13)):
        costing(repository, name, cost_ms, name)
    link = repository.root / "current"
    for title, target in (("start", "small"), ("notes", "small"), ("moved", "large"), ("more", "large")):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        repository.commit(title)
    assert bisect(link, "main~3", "main")["culprit"] == repository.commits["moved"]


def test_a_limit_stops_the_search_and_blames_no_commit(team, bisect, tmp_path):
    repository = Repository(tmp_path / "checkout")
    commits = [costing(repository, str(cost_ms), cost_ms) for cost_ms in (10, 10.01, 13, 13.01)]
    words = repository.root / "net", commits[0], commits[-1]
    with refused("over-limit"):
        bisect(*words, on_step=lambda _: team.limit(max_queued_jobs=0))
    team.limit()
    assert bisect(*words)["culprit"] == commits[2]


@pytest.mark.parametrize("code", ["export-crashed", "export-timeout"])
@pytest.mark.parametrize("killed", ["10", "13"])
def test_a_killed_export_does_not_block_the_next_search(team, bisect, tmp_path, code, killed):
    repository, export = Repository(tmp_path / "checkout"), team.lab.exporter.export
    for cost_ms in ("10", "13", "13.01"):
        repository.commit(cost_ms, "model.py", f"# {cost_ms}".encode())

    def export_unless_killed(request, *rest):
        if request.files["model.py"].path.read_text() == f"# {killed}":
            raise ExportError(Fault.WORKLOAD, code, "It was stopped.", None)
        return export(request, *rest)

    search = partial(bisect, repository.workload / "model.py", "main~2", "main")
    team.lab.exporter.export = export_unless_killed
    with contextlib.suppress(LabError):
        assert search()["culprit"] is None
    team.lab.exporter.export = export
    assert search()["culprit"] == repository.commits["13"]
    jobs = len(team.bench.jobs())
    assert (search()["culprit"], len(team.bench.jobs())) == (repository.commits["13"], jobs)
    ((role, parent),) = {(job.role, job.parent) for job in team.bench.jobs()}
    assert (role, parent.partition("-")[0]) == ("bisection", "bisect")


@pytest.mark.parametrize("how", ["installed locally", "its own storage", "never downloaded"])
def test_each_commit_gets_its_lfs_files_and_never_their_pointers(bisect, tmp_path, monkeypatch, how):
    needs.program("git-lfs")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    repository = Repository(tmp_path / "checkout")
    if how == "its own storage":
        repository.git("config", "lfs.storage", "elsewhere")
    repository.git("lfs", "install", "--local")
    repository.git("lfs", "track", "*.comp")
    commits = [costing(repository, str(cost_ms), cost_ms) for cost_ms in (10, 10.01, 13, 13.01)]
    if how == "never downloaded":
        monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
        repository.git("clone", "--quiet", ".", tmp_path / "clone")
        repository.root = tmp_path / "clone"
        repository.git("config", "remote.origin.url", "../checkout")
        repository.git("config", "lfs.fetchexclude", "*")
    before, search = repository.state(), partial(bisect, repository.root / "net", commits[0], commits[-1])
    assert (search()["culprit"], repository.state()) == (commits[2], before)
    for store in [*tmp_path.glob("checkout/.git/*/objects")]:
        shutil.rmtree(store)
    with pytest.raises(LabError, match="git lfs fetch --all"):
        search()


def test_a_submodules_edit_makes_an_upload_dirty(team, tmp_path):
    def is_dirty():
        return team.ann.subject(outer.root / "model.py")["upload"]["origin"]["dirty"]

    layers, outer = Repository(tmp_path / "layers"), Repository(tmp_path / "outer")
    (layers.root / "conv.py").write_text("WIDTH = 8")
    layers.commit("start")
    (outer.root / "model.py").write_text("import layers.conv")
    outer.git("submodule", "--quiet", "add", layers.root, "layers")
    outer.commit("start")
    (outer.root / "layers/notes.txt").write_text("not part of the model")
    assert not is_dirty()
    (outer.root / "layers/conv.py").write_text("WIDTH = 16")
    assert is_dirty()
    outer.git("-C", "layers", "commit", "--quiet", "--all", "--message", "wider")
    assert is_dirty()
