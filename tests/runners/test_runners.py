import hashlib
import tarfile

import pytest

from support.scripted import QUICK, QUICK_FLAGS, SHARPEN
from support.virtual import PACKAGE, write_apk, write_layer

pytestmark = pytest.mark.docker


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_phone_with_no_app_passes_the_job_on(lab, pool):
    bare, other = pool.ids[1], pool.ids[0]
    pool.phones[bare].shell(f"pm uninstall {PACKAGE}")
    alone = lab.finish(SHARPEN, device=f"id={bare}", **QUICK)
    assert (alone["error"]["code"], len(alone["runs"][0]["attempts"])) == ("no-runner", 1)
    pool.until(bare, state="idle")
    jobs = [lab.client.submit(SHARPEN, device="kind=virtual", **QUICK)["id"] for _ in range(2)]
    runs = [lab.client.wait(job)["runs"][0] for job in jobs]
    assert {(run["state"], run["device"]["id"]) for run in runs} == {("passed", other)}
    assert any(attempt["device"] == bare for run in runs for attempt in run["attempts"])
    pool.phones[bare].adb("install", pool.phones[bare].pool.stand_ins()[0]).check_returncode()


def test_runners_are_installed_by_hash_and_a_trial_never_switches_the_default(lab, pool, tmp_path):
    phone = pool.phones[device := pool.ids[0]]

    def provenance(*more):
        return lab.json("submit", SHARPEN, "--device", f"id={device}", *QUICK_FLAGS, *more)["runs"][0][
            "provenance"
        ]

    assert provenance()["runner"] == phone.snapshot()["apk_sha256"]
    installs = phone.installs()

    main, trial, layer = (
        tmp_path / "main.apk",
        tmp_path / "trial.apk",
        tmp_path / "libVkLayerNeuralStatistics.so",
    )
    write_apk(main, variant="main")
    write_apk(trial, variant="trial")
    write_layer(layer, variant="new")
    with tarfile.open(tmp_path / "release.tar.gz", "w:gz") as archive:
        archive.add(layer, f"VkLayerNeuralStatistics-android-arm64-v8a/{layer.name}")
    lab.run("runner", "add", main, "--layer", tmp_path / "release.tar.gz", "--name", "main")
    listed = lab.json("runner", "add", trial, "--layer", layer, "--name", "trial")["runners"]
    assert [(one["name"], one["default"], one["layer_sha256"]) for one in listed] == [
        ("main", True, sha256(layer)),
        ("trial", False, sha256(layer)),
    ]
    used = [provenance(), provenance(), provenance("--runner", "trial"), provenance()]
    assert [one["runner"] for one in used] == [sha256(main), sha256(main), sha256(trial), sha256(main)]
    assert {one["layer"] for one in used} == {sha256(layer)}
    assert phone.installs() == installs + 3

    assert "other files" in lab.run("runner", "add", trial, "--name", "main", code=2).stderr
    assert "default" in lab.run("runner", "remove", "main", code=2).stderr
    assert "not an APK" in lab.run("runner", "add", layer, code=2).stderr
    assert "main.apk" in lab.run("runner", "add", main, "--layer", main, code=2).stderr
    lab.run("runner", "default", "trial")
    assert [one["name"] for one in lab.json("runner", "remove", "main")["runners"]] == ["trial"]


def test_another_signing_key_needs_a_person(lab, pool, tmp_path):
    write_apk(tmp_path / "other.apk", signer="another machine")
    lab.client.add_runner(tmp_path / "other.apk", name="other")
    job = lab.finish(lab.client.subject(SHARPEN, runner="other"), device=f"id={pool.ids[1]}", **QUICK)
    assert (job["state"], len(job["runs"][0]["attempts"])) == ("error", 1)
    assert "uninstall" in job["error"]["message"]
    assert lab.device(pool.ids[1])["state"] == "needs-attention"
