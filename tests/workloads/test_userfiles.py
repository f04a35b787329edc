import json
import subprocess
import sys
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from nxlab import limits
from nxlab.client import suite_file
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean, load_json, load_toml, parse_toml, read_text


class Host(BaseModel, extra="forbid"):
    address: str
    role: Literal["viewer", "admin"] = "viewer"


class Lab(BaseModel, extra="forbid"):
    path: str = ""
    ratio: float = 1
    hosts: list[Host] = []
    named: dict[str, Host] | None = None


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, mark, ending):
    (tmp_path / "f").write_bytes(f'{mark}path = "café"{ending}ratio = 2{ending}'.encode(encoding))
    assert load_toml(tmp_path / "f", Lab) == Lab(path="café", ratio=2)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a\ncafé".encode("cp1252"), "line 2.*Save the file as UTF-8"),
        (b"\xef\xbb\xbfa\n\xe9", "line 2: byte 0xe9 is not UTF-8 text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"ab\0cd", "not a text file"),
        ("a\nb".encode("utf-16")[:-1], "line 2.*Save the file as UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, content, said):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=f"lab.toml.*{said}"):
        read_text(tmp_path / "f", "lab.toml")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("pth = 'x'", "Unknown key 'pth'. Did you mean 'path'"),
        ("[[hosts]]\nadress = 'x'", r"'hosts\[1\].adress'. Did you mean 'address'"),
        ("[named.a]\nAddress = 'x'", "'named.a.Address'. Did you mean 'address'"),
        ("zzz = 1", "Known: hosts, named, path, ratio"),
        ("[[hosts]]\naddress = 'x'\nrole = 'admn'", "Did you mean 'admin'"),
        ("[[hosts]]", r"'hosts\[1\].address' is missing"),
        (r'path = "C:\Users\me"', "single quotes"),
        ("path = \u201cx\u201d", "curly quotes"),
        ("ratio = 1,5", "decimal point"),
        ("a." * 10_000 + "b = 1", "nested more than"),
        ("a = {" + "'='." * 200_000 + "b = 1}", "nested more than"),
        ('"\\"" . ' * 10_000 + "b = 1", "nested more than"),
        ("a = " + "[" * 10_000, "nested more than"),
    ],
    ids=lambda value: value[:30],
)
def test_toml_errors_name_the_file_and_the_cure(text, said):
    with pytest.raises(InputError, match=f"lab.toml.*{said}"):
        parse_toml(text, Lab, "lab.toml")


@pytest.mark.parametrize("text", ["nightly\nsee README.md", "A:\tfirst", "." * 200, "a.b " * 200])
def test_valid_toml_is_read_whatever_its_text_looks_like(text):
    assert parse_toml(f"path = {json.dumps(text)}  # {'.' * 100}", Lab, "lab.toml").path == text


@pytest.mark.parametrize("line", [r'path = "C:\new\table"', r'inputs = {a = "models\best.npy"}'])
def test_a_suites_path_with_escapes_gets_advice(tmp_path, line):
    (tmp_path / "suite.toml").write_text(f"[[workloads]]\n{line}")
    with pytest.raises(InputError, match=r"suite\.toml.*control character.*single quotes"):
        suite_file.read(tmp_path / "suite.toml", client=None)


@pytest.mark.parametrize("line", [r"path = 'C:\new\a.vgf'", r'path = "C:\\new\\a.vgf" # not "C:\new"'])
def test_windows_paths_that_are_written_rightly_pass(line):
    assert parse_toml(line, Lab, "lab.toml").path == r"C:\new\a.vgf"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" ", "is empty"),
        ('{"a": 1,}', "Remove the comma"),
        ('{"a": 1 // why\n}', "no comments"),
        (r'{"a": "data\input.npy"}', "forward slashes"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        ('{"a": NaN}', "not a finite number"),
        ('{"a": 1e999}', "not a finite number"),
        ('{"a": [1', "cut short"),
        (r'["\ud800"]', "surrogate"),
        ("[" * 100 + "]" * 100, "nested more than"),
        ("[" * 1_000_000, "nested more than"),
        ("9" * 10_000, "too many digits"),
    ],
    ids=lambda value: value[:30],
)
def test_json_errors_name_the_file_and_the_cure(tmp_path, text, said):
    (tmp_path / "f").write_text(text)
    with pytest.raises(InputError, match=f"s.json.*{said}"):
        load_json(tmp_path / "f", "s.json")


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with (tmp_path / "f").open("wb") as stream:
        stream.truncate(64 * limits.GIB)
    with pytest.raises(InputError, match="larger than 16 MiB"):
        load_json(tmp_path / "f")


_JSON = st.recursive(
    st.none() | st.integers() | st.text() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(_JSON, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_any_json_survives_any_encoding(tmp_path, value, encoding):
    (tmp_path / "f").write_text(json.dumps([value], indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert load_json(tmp_path / "f") == [value]


def test_no_guess_is_made_from_afar():
    assert did_you_mean("Modle", ["model", "gpu"]) == " Did you mean 'model'?"
    assert did_you_mean("colour", ["model", "gpu"]) == ""


def test_the_clients_part_needs_only_the_standard_library():
    code = "import sys, nxlab.workloads.sources; print({'numpy', 'pydantic', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120) == "set()\n"


def test_a_stray_control_character_is_named(tmp_path):
    (tmp_path / "f").write_bytes(b"ratio = 2\r\n\x1a")
    with pytest.raises(InputError, match=r"line 2.*Remove the invisible character U\+001A"):
        load_toml(tmp_path / "f", Lab)
