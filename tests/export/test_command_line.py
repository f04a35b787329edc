"""A model's options and --out, as a user gives them."""

import pytest

from nxlab.cli.options import param_value
from support.export_batch import CASES


@pytest.mark.parametrize(
    ("text", "value"),
    [("8", 8), ("0.5", 0.5), ("true", True), ("[1, 2]", [1, 2]), ('"8"', "8"), ("tiny", "tiny"), ("", "")]
    + [(text, text) for text in ("2026-01-01", "nan", "1\nother = 2", r"C:\runs\a.pt")],
)
def test_a_param_is_a_toml_value_or_else_text(text, value):
    assert param_value(text) == value
    assert type(param_value(text)) is type(value)


def test_files_lists_an_upload(lab):
    listed = lab.json("files", CASES / "src-layout/tools/nx.py")
    assert listed["entry"] == "tools/nx.py"
    assert {"path": "src/upsc/__init__.py", "size": 0} in listed["files"]


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        ("onnx-conv/model.onnx", ["--param", "a=1"], "--param is for build()"),
        ("warp/model.py", ["--shape", "1,3,8,8"], "give it with --param"),
        ("onnx-conv/model.onnx", ["--shape", "big"], "positive whole numbers"),
        ("warp/model.py", ["--requirements", "absent.txt"], "absent.txt does not exist"),
        ("warp/model.py", ["--calibration", "absent.npz"], "absent.npz does not exist"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_once(lab, tmp_path, model, options, said):
    assert said in lab.run("export", CASES / model, *options, "--out", tmp_path, code=2).stderr


@pytest.mark.docker
def test_out_holds_only_the_last_exports_files(lab, tosa, tmp_path):
    def names():
        return {path.name for path in out.rglob("*") if path.is_file()}

    out, cut = tmp_path / "out", tmp_path / "cut.tosa"
    cut.write_bytes(tosa.read_bytes()[:300])
    lab.run("export", cut, "--out", out, code=2)
    failed = names()
    (out / "notes.txt").write_text("mine")
    lab.run("export", tosa, "--out", out)
    assert "failure.json" in failed - names()
    assert {"notes.txt", "model.vgf", "output_0.npy"} <= names()
    lab.run("export", cut, "--out", out, code=2)
    assert names() == failed | {"notes.txt"}


def test_files_that_varied_or_listed_params_name_are_uploaded(lab, tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("net.py", "runs/a.pt", "runs/b.pt", "runs/c.pt", "runs/d.pt"):
        (tmp_path / name).write_text("pass")
    vary = {"param.weights": ["runs/a.pt", "runs/b.pt"]}
    subject = lab.client.subject(tmp_path / "net.py", params={"heads": ["runs/c.pt"]}, vary=vary)
    assert list(subject["upload"]["files"]) == ["net.py", "runs/a.pt", "runs/b.pt", "runs/c.pt"]
