"""`nxlab backup` and `nxlab restore`."""

import json
import shutil
from types import SimpleNamespace

import pytest

from nxlab.admin import backup
from nxlab.client import Client
from nxlab.errors import LabError
from nxlab.home import Home
from support.lab import LabFolder
from support.rack import QUICK, until_idle, until_launching

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def saved(tmp_path_factory, north, tiny):
    """A backup of a SQLite lab with a finished, a running and a queued job. That lab then ran on."""
    folder = tmp_path_factory.mktemp("backup")
    with LabFolder(folder / "lab", north.section()) as lab:
        until_idle(lab.client)
        token = lab.client.create_token("ci")["token"]
        finished = lab.finish(tiny, **QUICK, name="tiny", publish="main")
        north.phones[0].fault("hang")
        running, queued = (lab.client.submit(tiny, **QUICK) for _ in range(2))
        until_launching(north.phones[0], running)
        assert lab.json("backup", folder / "saved")["jobs"] == 3
        north.phones[0].fault("clear")
        lab.client.cancel(running["id"])
        assert lab.client.wait(queued["id"])["state"] == "passed"
    return SimpleNamespace(
        folder=folder / "saved", home=lab.home, token=token, finished=finished, unfinished=[running, queued]
    )


def test_a_backup_goes_to_postgresql_and_back_and_its_jobs_go_on(saved, postgres, phone, tiny, tmp_path):
    shared = LabFolder(tmp_path / "shared", environment={"NXLAB_DATABASE_URL": postgres.new_database()})
    (shared.home / "lab.toml").unlink()
    with shared:
        assert "Restored 3 jobs" in shared.run("restore", saved.folder).stdout
        with Client(shared.serve(), saved.token) as client:
            shared.run("token", "resume", "ci")
            assert client.job(saved.finished["id"]) == saved.finished
            # The phone has seen higher fences since the backup, and would refuse the old epoch's.
            jobs = [client.wait(job["id"]) for job in saved.unfinished]
            jobs.append(client.wait(client.submit("tiny@main", **QUICK)["id"]))
        assert [job["state"] for job in jobs] == ["passed"] * 3
        backup.backup(Home(shared.home), shared.environment["NXLAB_DATABASE_URL"], tmp_path / "again")

    backup.restore(Home(tmp_path / "plain"), None, tmp_path / "again")
    with LabFolder(tmp_path / "plain") as plain:
        for job in (saved.finished, *jobs):
            assert plain.client.job(job["id"]) == job
            assert "output.npy" in {path.name for path in plain.client.fetch(job["id"], tmp_path / "out")}
    assert (
        len({(home / "artifacts/epoch").read_text() for home in (saved.home, shared.home, plain.home)}) == 3
    )


def test_nothing_is_overwritten(saved, postgres, tmp_path):
    with pytest.raises(LabError, match="already holds a lab"):
        backup.restore(Home(saved.home), None, saved.folder)
    with pytest.raises(LabError, match="holds a lab's files"):
        backup.restore(Home(saved.home), postgres.new_database(), saved.folder)
    with pytest.raises(LabError, match="not an empty folder"):
        backup.backup(Home(saved.home), None, saved.folder)
    with pytest.raises(LabError, match="no lab in"):
        backup.backup(Home(tmp_path / "nothing"), None, tmp_path / "out")
    with pytest.raises(LabError, match="no lab in"):
        backup.backup(Home(saved.home), postgres.new_database(), tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.parametrize("damage", ["changed", "missing", "unfinished", "leaves"])
def test_a_damaged_backup_is_refused_before_anything_is_written(saved, tmp_path, damage):
    folder = shutil.copytree(saved.folder, tmp_path / "saved")
    blob, manifest = (
        next(folder.glob("artifacts/blobs/*/*")),
        json.loads((folder / "backup.json").read_text()),
    )
    match damage:
        case "changed":
            blob.write_bytes(blob.read_bytes()[:-1])
        case "missing":
            blob.unlink()
        case "unfinished":
            (folder / "backup.json").unlink()
        case "leaves":
            manifest["files"]["artifacts/../lab.db"] = manifest["files"]["lab.db"]
            (folder / "backup.json").write_text(json.dumps(manifest))
    with pytest.raises(LabError, match=r"is damaged|no readable backup\.json"):
        backup.restore(Home(tmp_path / "home"), None, folder)
    assert not (tmp_path / "home").exists()
