"""`nxlab doctor --phone`, its bundle, and the evidence that failed jobs keep."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nxlab.admin import phone_doctor
from support.scripted import QUICK, SHARPEN
from support.virtual import write_apk
from support.workloads import BLEND

# Any bundle put here is replayed. Its checks.json says what the parsers must make of it.
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "bundles").glob("*.zip"))


def unpack(bundle, folder):
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(folder)
    return folder


def verdicts(checks):
    return [(check["name"], check["ok"]) for check in checks]


@pytest.mark.parametrize("bundle", FIXTURES, ids=lambda path: path.stem)
def test_a_saved_bundle_still_reads_as_it_did(bundle, tmp_path):
    folder = unpack(bundle, tmp_path)
    assert verdicts(phone_doctor.judge(folder)) == verdicts(
        json.loads((folder / phone_doctor.CHECKS).read_text())
    )


def test_masking_hides_identifiers_everywhere_and_keeps_lengths(tmp_path):
    secrets = [
        "R5CT99ZZ",
        "356938035643809",
        "ann@example.com",
        "6612345678",
        "02:1a:2b:3c:4d:5e",
        "Anns phone",
    ]
    spared = "android.hardware.thermal@2.0-service [ro.machine]: [Fold 18] libfoo@1.0.so"
    texts = {
        "a.txt": "[ro.boot.serialno]: [{0}]\n[ro.ril.oem.imei1]: [{1}]\ndevice_name={5}\n".format(*secrets),
        "b.log": "{} {} {} Account {{name={}, type=com.xiaomi}} {} {} ".format(*secrets) + spared,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    phone_doctor.mask(tmp_path, [])
    for name, text in texts.items():
        masked = (tmp_path / name).read_text()
        assert len(masked) == len(text) and not [secret for secret in secrets if secret in masked]
    assert masked.endswith(spared)


@pytest.mark.docker
def test_a_healthy_phones_bundle_is_masked_and_replays(lab, pool, tmp_path):
    phone = pool.phones[device := pool.ids[0]]
    phone.shell("setprop debug.vendor.imei 356938035643809")
    said = lab.run("doctor", "--phone", device, "--bundle", tmp_path / "phone.zip").stdout
    phone.shell("setprop debug.vendor.imei ''")
    assert "It holds" in said and "masked" in said and "FAIL" not in said

    folder = unpack(tmp_path / "phone.zip", tmp_path / "phone")
    everything = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not [one for one in (device, phone.serial, "356938035643809") if one.encode() in everything]
    assert b"cmd settings put global gpu_debug_app" in everything
    checks = json.loads((folder / phone_doctor.CHECKS).read_text())
    assert phone_doctor.judge(folder) == checks
    assert {("capture", True), ("timing with the APK", True), ("restored", True)} <= set(verdicts(checks))

    # The replay goes through the parsers, and does not repeat what the bundle claims.
    report = folder / "runs/apk/evidence/report.txt"
    report.write_bytes(report.read_bytes().replace(b"exit code=0", b"exit code=1"))
    for path in (folder / "runs/capture/trial/capture").rglob("*.bin"):
        path.write_bytes(b"")
    assert {("capture", False), ("timing with the APK", False)} <= set(verdicts(phone_doctor.judge(folder)))
    pool.until(device, state="idle")


@pytest.mark.docker
def test_a_phone_without_nx_is_checked_on_its_cpu_and_gets_no_app(lab, pool, tmp_path):
    lab.client.add_runner(write_apk(tmp_path / "unneeded.apk", variant="unneeded"))
    pool.fault(device := pool.ids[0], "no-nx", "settings-blocked", "install-blocked")
    checkup = lab.client.check_phone(device, tmp_path / "phone.zip")
    found = dict(verdicts(checks := checkup["checks"]))
    assert checkup["ok"] and found["timing on the CPU"] is found["restored"] is True, checks
    assert not found.keys() & {"timing with the APK", "capture", "changing settings", "the app's folder"}

    folder = unpack(tmp_path / "phone.zip", tmp_path / "phone")
    assert [path.name for path in (folder / "runs").iterdir()] == ["cpu"]
    saved = np.load(folder / "runs/cpu/trial/outputs/output_1.npy")
    np.testing.assert_allclose(saved, np.load(BLEND / "expected/output_1.npy"), atol=1e-5)
    assert phone_doctor.judge(folder) == checks
    (folder / "runs/cpu/trial/timing.json").write_text("{")
    assert ("timing on the CPU", False) in verdicts(phone_doctor.judge(folder))
    pool.until(device, state="idle")


@pytest.mark.docker
def test_a_failed_job_keeps_its_evidence_and_a_passed_one_does_not(lab, pool, tmp_path):
    device = pool.ids[0]
    for fault, reason in (("clear", None), ("wrong-output", "ok"), ("crash", "APP CRASH(NATIVE)")):
        pool.fault(device, fault)
        job = lab.finish(SHARPEN, device=f"id={device}", capture=False, **QUICK)
        lab.run("fetch", job["id"], "--out", tmp_path / fault)
        kept = {path.name: path.read_text() for path in (tmp_path / fault).glob("*/evidence/batch-0/*")}
        assert sorted(kept) == (["exit-reason.txt", "logcat.txt", "report.txt"] if reason else [])
        assert not reason or (reason in kept["exit-reason.txt"] and "ActivityManager" in kept["logcat.txt"])
    assert device in job["error"]["message"] and "127.0.0.1" not in job["error"]["message"]


@pytest.mark.docker
def test_it_carries_on_past_failures_and_names_each_cure(lab, pool, tmp_path):
    phone = pool.phones[device := pool.ids[0]]
    lab.client.add_runner(write_apk(tmp_path / "new.apk", variant="new"), name="new")
    lab.run("runner", "default", "new")
    lab.client.add_runner(phone.copy_runner(tmp_path / "scenario-runner"))
    pool.fault(device, "settings-blocked", "install-blocked")
    checks = {check["name"]: check for check in lab.json("doctor", "--phone", device, code=3)["checks"]}
    assert "USB debugging (Security settings)" in checks["changing settings"]["cure"]
    assert "Install via USB" in checks["timing with the APK"]["cure"]
    assert checks["timing with the executable"]["ok"] is checks["restored"]["ok"] is True

    pool.fault(device, "unplug")
    (only,) = lab.client.check_phone(device, tmp_path / "away.zip")["checks"]
    assert (only["name"], only["ok"]) == ("adb", False) and zipfile.is_zipfile(tmp_path / "away.zip")
    assert "--phone" in lab.run("doctor", "--bundle", tmp_path / "b.zip", code=2).stderr
    assert "no device" in lab.run("doctor", "--phone", "nobody", code=2).stderr


@pytest.mark.docker
def test_a_coordinator_that_is_killed_in_a_checkup_lets_the_phone_go_restored(lab, pool):
    """The `pool` fixture checks the phone's settings."""
    device = pool.ids[0]
    pool.script(wall_s=2)
    with lab.start("doctor", "--phone", device) as process:
        pool.until_launching(device)
        assert lab.device(device)["state"] == "reserved"
        lab.kill()
        process.communicate()
    pool.script()
    assert (
        lab.finish(SHARPEN, device=f"id={device}", capture=False, queue_timeout_s=120, **QUICK)["state"]
        == "passed"
    )
