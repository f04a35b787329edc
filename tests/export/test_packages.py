"""More pip packages in a toolchain."""

import threading

import pytest

from nxlab.errors import InputError
from nxlab.export.exporter import with_time
from nxlab.export.settings import ExportLimits, ToolchainSettings
from support.export_batch import CASES
from support.exports import export, exporter, request, run_and_check


@pytest.mark.parametrize(
    ("setting", "private", "allowed"),
    [(None, True, True), (None, False, False), (True, False, True), (False, True, False)],
)
def test_requirements_are_for_a_private_lab_unless_it_is_told(tmp_path, setting, private, allowed):
    limits = ExportLimits(allow_requirements=setting).in_lab(private=private)
    lab = exporter(tmp_path / "cache", **limits.model_dump())
    asked = request(CASES / "warp/model.py", requirements=["einops"])
    if allowed:
        assert lab.resolve(asked) == "executorch-1.5.1"
    else:
        with pytest.raises(InputError, match="allow_requirements = true"):
            lab.resolve(asked)


@pytest.mark.parametrize("line", ["--pre", "x @ file:///x", "x\n-e .", "x-1-py3-none-any.whl", "./x"])
def test_the_lab_takes_only_named_packages(tmp_path, line):
    lab = exporter(tmp_path / "cache", allow_requirements=True)
    with pytest.raises(InputError, match="is not a package"):
        lab.resolve(request(CASES / "warp/model.py", requirements=[line]))


@pytest.mark.docker
def test_requirements_are_locked_and_recorded(tosa, tmp_path):
    exported = export(
        exporter(tmp_path / "cache", allow_requirements=True), tosa, requirements=["einops<0.8.1"]
    )
    (added,) = exported.report["toolchain"]["added"]
    assert added.startswith("einops==0.8.0 --hash=sha256:")
    assert "pip einops==0.8.0" in exported.report["toolchain"]["packages"]
    (lock,) = (tmp_path / "toolchains").glob("*.lock")
    assert lock.read_text() == f"{added}\n"
    again = exporter(tmp_path / "cache", allow_requirements=True)
    assert export(again, tosa, requirements=["einops<0.8.1"]).cached


@pytest.mark.docker
def test_a_conflict_shows_the_resolvers_reason(tosa, tmp_path):
    lab = exporter(tmp_path / "cache", {"old": ToolchainSettings(packages=["ml-dtypes==0.4.1"])})
    with pytest.raises(
        InputError, match=r"(?s)tosa-tools .* depends on ml.dtypes.*Loosen or remove"
    ) as caught:
        export(lab, tosa, toolchain="old")
    assert caught.value.code == "package-conflict"


@pytest.mark.docker
@pytest.mark.long
@pytest.mark.parametrize("package", ["transformers==5.3.0", "transformers"])
def test_transformers_is_resolved_with_the_toolchain(tmp_path, package):
    lab = exporter(tmp_path / "cache", {"hf": ToolchainSettings(packages=[package])})
    exported = export(lab, CASES / "transformers-vit/model.py", toolchain="hf")
    (line,) = (one for one in exported.report["toolchain"]["added"] if one.startswith("transformers=="))
    assert line.startswith(package)
    assert int(line.removeprefix("transformers==").partition(".")[0]) >= 5
    assert run_and_check(exported.folder, tmp_path / "out")["passed"] is True


def test_a_long_step_is_repeated_with_its_time():
    lines, reminded = [], threading.Event()

    def heard(line):
        lines.append(line)
        if line.startswith("Building the image hf, step 3 of 4 (0:0"):
            reminded.set()

    with with_time(heard, every_s=0.01) as say:
        for line in ("Building the image hf", "| Step 3/4 : RUN pip install", "| Collecting einops"):
            say(line)
        assert reminded.wait(60), lines
