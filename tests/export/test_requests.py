"""What is settled before any container starts."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.errors import InputError
from nxlab.export.request import ExportRequest
from nxlab.export.settings import ToolchainSettings, image_folders
from nxlab.userfiles import parse_toml
from nxlab_agent.contract import File
from support.exports import export, exporter

TOOLCHAINS = {
    "vision": ToolchainSettings(packages=["timm==1.0.22"]),
    "lite": ToolchainSettings(base="litert", packages=["pillow>=11,<12"]),
}


def request(entry, **options):
    return ExportRequest({entry: File(Path(entry), "0" * 64, 0)}, entry, **options)


@pytest.fixture
def lab(tmp_path):
    return exporter(tmp_path / "cache", TOOLCHAINS)


@pytest.mark.parametrize(
    ("entry", "asked", "chosen"),
    [
        ("a.py", None, "executorch-1.5.1"),
        ("a.pt2", "vision", "vision"),
        ("a.tosa", "litert", "litert"),
        ("A.TFLITE", None, "litert"),
        ("a.tflite", "lite", "lite"),
    ],
)
def test_the_toolchain_follows_the_file(lab, entry, asked, chosen):
    assert lab.resolve(request(entry, toolchain=asked)) == chosen


@pytest.mark.parametrize(
    ("entry", "options", "said"),
    [
        ("a.py", {"toolchain": "vison"}, "Did you mean 'vision'"),
        ("a.py", {"toolchain": "base"}, "The toolchains are: executorch-1.5.1"),
        ("a.py", {"toolchain": "lite"}, "cannot export a.py"),
        ("a.tflite", {"toolchain": "vision"}, "to use litert"),
        ("a.tosa", {"precision": "int8"}, "Leave out --precision"),
        ("a.tosa", {"validate": True}, "runs a .pte"),
        ("a.h5", {}, "Give a .py"),
    ],
)
def test_a_request_that_cannot_work_is_refused(lab, entry, options, said):
    with pytest.raises(InputError, match=said):
        lab.resolve(request(entry, **options))


def test_a_git_lfs_pointer_is_named(lab, tmp_path):
    (tmp_path / "net.pt2").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=r"net\.pt2 is a Git LFS pointer"):
        export(lab, tmp_path / "net.pt2")


@given(st.text(st.characters(exclude_characters="\0/", exclude_categories=["Cs"]), min_size=1))
def test_the_command_to_repeat_keeps_any_name_as_one_path(stem):
    words = shlex.split(request(f"{stem}.py", precision="int8").command("vision"))
    assert words[2].removeprefix("./") == f"{stem}.py"
    assert not words[2].startswith("-")
    assert words[3:7] == ["--precision", "int8", "--toolchain", "vision"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('packages = ["--pre"]', "not a package"),
        ('packages = ["timm\\n-e ."]', "not a package"),
        ('folder = "x"\npackages = ["timm"]', "not both"),
        ('base = "litert"', "Give `packages`"),
        ('package = ["timm"]', "Did you mean 'packages'"),
    ],
)
def test_bad_toolchain_settings_are_refused(text, said):
    with pytest.raises(InputError, match=said):
        parse_toml(text, ToolchainSettings, "lab.toml")


def test_a_toolchains_tag_follows_its_packages_and_base(tmp_path):
    def tag(**settings):
        folders = image_folders({"own": ToolchainSettings(**settings)}, tmp_path)
        return Images(BuildSettings(), tmp_path, folders).tag("own")

    tags = [tag(packages=["timm"]), tag(packages=["einops"]), tag(packages=["timm"], base="executorch-1.6.0")]
    assert len(set(tags)) == 3
    assert tag(packages=["timm"]) == tags[0]


def test_a_lab_cannot_replace_a_bundled_toolchain(tmp_path):
    with pytest.raises(InputError, match="bundled toolchain's name"):
        image_folders({"litert": TOOLCHAINS["vision"]}, tmp_path)
