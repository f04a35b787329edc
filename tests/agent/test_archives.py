"""Archives from users, containers and phones all pass through `archives.extract`."""

import contextlib
import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab_agent import archives
from nxlab_agent.errors import Fault, LabError

KINDS = [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]
PARTS = st.sampled_from(["a", "b", "..", ".", "", "..\\a", "é", "n" * 300])
NAMES = st.lists(PARTS, min_size=1, max_size=4).map("/".join)


def extract(members, destination, **more):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, int(kind == tarfile.REGTYPE)
            archive.addfile(member, io.BytesIO(b"x"))
    packed.seek(0)
    archives.extract(packed, destination, origin="a test", fault=Fault.DEVICE, **more)


def held(folder):
    """Each file's content, and None for each folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_every_file_and_folder_arrives_whole(tmp_path, mode):
    files = {"empty": b"", "a/b/entrée, 1.npy": bytes(range(256)) * 5000, "a/last": b"x"}
    folders = dict.fromkeys(["a", "a/b", "bare"])
    for name in folders:
        (tmp_path / "in" / name).mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    with tarfile.open(tmp_path / "packed", mode) as archive:
        archive.add(tmp_path / "in", ".")
    exactly = sum(map(len, files.values()))
    with (tmp_path / "packed").open("rb") as packed:
        archives.extract(packed, tmp_path / "out", origin="a test", fault=Fault.DEVICE, max_bytes=exactly)
    assert held(tmp_path / "out") == files | folders


@given(st.lists(st.tuples(NAMES, st.sampled_from(KINDS + [tarfile.REGTYPE] * 5), NAMES), max_size=4))
def test_whatever_an_archive_holds_only_plain_files_appear_and_only_in_its_folder(members):
    with tempfile.TemporaryDirectory() as top:
        # Deep enough that even a faulty `extract` would stay within the test's own folder.
        destination = Path(top, "1/2/3/4/5/out")
        members = [
            (top + name if name.startswith("/") and ".." not in name else name.lstrip("/"), *rest)
            for name, *rest in members
        ]
        with contextlib.suppress(LabError):
            extract(members, destination)
            # What is not refused is all there.
            for name, kind, _ in members:
                path = destination / name
                assert path.is_dir() if kind == tarfile.DIRTYPE else path.read_bytes() == b"x"
        for folder, folders, files in os.walk(top):
            for path in (Path(folder, name) for name in folders + files):
                assert path in destination.parents or path.is_relative_to(destination)
                assert not path.is_symlink() and (path.is_dir() or path.is_file())


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([("../outside", tarfile.REGTYPE, "")], "leaves its folder"),
        ([("door", tarfile.SYMTYPE, ".."), ("door/outside", tarfile.REGTYPE, "")], "not a plain file"),
        ([("twin", tarfile.LNKTYPE, "../outside"), ("twin", tarfile.REGTYPE, "")], "not a plain file"),
        ([("a", tarfile.REGTYPE, ""), ("a/b", tarfile.REGTYPE, "")], "a file and a folder"),
        ([("n" * 300, tarfile.REGTYPE, "")], "too long"),
        ([(str(n), tarfile.REGTYPE, "") for n in range(4)], "more than"),
    ],
)
def test_a_refusal_says_why(tmp_path, members, said):
    (tmp_path / "outside").write_text("mine")
    with pytest.raises(LabError, match=said):
        extract(members, tmp_path / "out", max_bytes=3)
    assert (tmp_path / "outside").read_text() == "mine"


def test_files_and_folders_are_extracted(tmp_path):
    extract([("a/b", tarfile.REGTYPE, ""), ("empty", tarfile.DIRTYPE, "")], tmp_path)
    assert (tmp_path / "a/b").read_bytes() == b"x"
    assert (tmp_path / "empty").is_dir()


def test_damage_is_told_from_a_refusal_whatever_the_names(tmp_path):
    with pytest.raises(archives.DamagedArchiveError):
        archives.extract(io.BytesIO(b"x" * 700), tmp_path, origin="a test", fault=Fault.DEVICE)
    with pytest.raises(LabError) as refused:
        extract([("../cut short", tarfile.REGTYPE, "")], tmp_path / "out")
    assert not isinstance(refused.value, archives.DamagedArchiveError)
