"""Scenario Runner as a plain executable, through the lab."""

import hashlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.errors import InputError
from nxlab.runners.registry import is_for_android, kind_of
from support.scripted import QUICK_FLAGS, SHARPEN
from support.virtual import write_layer


def android_program(loader=b"/system/bin/linker64\0"):
    """The least of an arm64 position-independent executable: its header, and the name of its loader."""
    header = b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + struct.pack(
        "<2HI3QI6H", 3, 183, 1, 4096, 64, 0, 0, 64, 56, 1, 0, 0, 0
    )
    return header + struct.pack("<2I6Q", 3, 4, 120, 0, 0, len(loader), len(loader), 1) + loader


def test_only_a_build_for_android_is_installable_by_itself(tmp_path):
    for loader, wanted in ((b"/system/bin/linker64\0", True), (b"/lib64/ld-linux-x86-64.so.2\0", False)):
        (path := tmp_path / "runner").write_bytes(android_program(loader))
        assert (kind_of(path, "runner"), is_for_android(path, "runner")) == ("executable", wanted)


@given(at=st.integers(0, 119), byte=st.integers(0, 255), length=st.integers(0, 141))
def test_a_damaged_executable_is_taken_or_refused_by_name(tmp_path, at, byte, length):
    content = bytearray(android_program())
    content[at] = byte
    (path := tmp_path / "runner").write_bytes(content[:length])
    try:
        kind = kind_of(path, "the-file")
    except InputError as error:
        kind = error.message
    assert kind == "executable" or kind.startswith("the-file is ")


@pytest.mark.docker
def test_it_runs_with_the_switches_off_and_has_series_of_its_own(lab, pool, tmp_path):
    phone = pool.phones[device := pool.ids[0]]
    executable = phone.copy_runner(tmp_path / "scenario-runner")
    (tmp_path / "cut").write_bytes(executable.read_bytes()[:100_000])
    assert "cut short" in lab.run("runner", "add", tmp_path / "cut", code=2).stderr
    layer = write_layer(tmp_path / "layer.so")
    assert "Leave out --layer" in lab.run("runner", "add", executable, "--layer", layer, code=2).stderr

    def submit(*more, code=0):
        return lab.json("submit", SHARPEN, "--device", f"id={device}", *QUICK_FLAGS, *more, code=code)[
            "runs"
        ][0]

    submit("--name", "sharpen", "--publish", "app")
    pool.fault(device, "settings-blocked", "install-blocked")
    assert submit(code=3)["error"]["code"] == "settings-blocked"
    (note,) = submit("--no-capture")["notes"]  # at once: the phone is not held for a person
    assert "stay_on_while_plugged_in" in note and "USB debugging (Security settings)" in note

    (listed,) = lab.json("runner", "add", executable, "--name", "plain")["runners"]
    assert (listed["kind"], listed["installable"], listed["default"]) == ("executable", True, True)
    run = submit("--name", "sharpen", "--publish", "plain")
    assert run["outputs"]["passed"] is True and len(run["latency_ms"]["samples"]) == 2
    assert run["cycles"] is None and "plain executable" in run["notes"][0]
    assert run["provenance"]["runner"] == hashlib.sha256(executable.read_bytes()).hexdigest()
    assert run["provenance"]["runner_name"] == "plain"
    variants = sorted(one["variant"] for one in lab.client.series()["series"])
    assert sorted("runner_kind=executable" in variant for variant in variants) == [False, True]
