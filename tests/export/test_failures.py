import shlex
from pathlib import Path

import pytest

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.export.request import ExportError
from nxlab.export.settings import ToolchainSettings
from support.exports import export, exporter
from support.images import lab_images

pytestmark = pytest.mark.docker
MODELS = Path(__file__).with_name("models")


def refusal(exporter, model, *beside, **options):
    with pytest.raises(ExportError) as caught:
        export(exporter, model, *beside, **options)
    assert (caught.value.folder / "export.log").is_file()
    return caught.value


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.long
def test_no_delegation_is_refused(shared, tmp_path):
    text = (MODELS / "sorter.py").read_text().replace("torch.sigmoid", "").replace("torch.tanh", "")
    error = refusal(shared, written(tmp_path / "bare.py", text))
    assert (error.kind, error.code) == ("workload", "no-delegation")
    assert "aten.sort.default" in error.message


def test_an_error_shows_the_users_line(shared, tmp_path):
    model = written(tmp_path / "my model.py", "import parts\n\ndef build():\n    return parts.make()\n")
    parts = written(tmp_path / "parts.py", "import torch\ndef make():\n    return torch.load('absent.pt')\n")
    error = refusal(shared, model, parts)
    assert error.kind == "input"
    assert error.message.startswith("build() in my model.py failed: FileNotFoundError")
    assert "parts.py, line 3: return torch.load('absent.pt')" in error.message
    assert "/work" not in error.message


def test_a_syntax_error_shows_the_users_line(shared, tmp_path):
    error = refusal(shared, written(tmp_path / "typo.py", "import torch\ndef build(:\n    pass\n"))
    assert error.kind == "input"
    assert "typo.py, line 2: def build(:" in error.message


def test_a_model_that_never_finishes_is_stopped(tmp_path):
    model = written(tmp_path / "endless.py", "import time\ndef build():\n    while True: time.sleep(1)\n")
    error = refusal(exporter(tmp_path / "cache", timeout_s=6), model)
    assert (error.kind, error.code) == ("workload", "export-timeout")
    assert "time limit of 6 s" in error.message


def test_a_model_that_takes_too_much_memory_is_stopped(tmp_path):
    model = written(tmp_path / "greedy.py", "def build():\n    return b'x' * 2**30\n")
    error = refusal(exporter(tmp_path / "cache", memory_mb=400), model)
    assert (error.kind, error.code) == ("workload", "export-memory")
    assert "memory limit of 400 MB" in error.message


@pytest.fixture
def crashing(tmp_path):
    """A lab's own toolchain, whose converter crashes behind the real launcher."""
    folder = tmp_path / "crashing"
    folder.mkdir()
    written(folder / "image.toml", 'parent = "executorch-1.5.1"\n')
    binaries = "/opt/toolchain/lib/python3.12/site-packages/model_converter/binaries/bin/"
    written(folder / "Dockerfile", f"ARG PARENT\nFROM ${{PARENT}}\nCOPY model-converter {binaries}\n")
    script = f"#!/bin/sh\n# {tmp_path}\necho 'Assertion `rank == 4` failed' >&2\nkill -SEGV $$\n"
    written(folder / "model-converter", script).chmod(0o755)
    yield {"next": ToolchainSettings(folder=folder)}
    for image in lab_images().client.images.list(
        Images(BuildSettings(), tmp_path, {"next": folder}).tag("next")
    ):
        image.remove(force=True)


def test_field_case_13_a_converter_crashes_in_one_toolchain(tosa, crashing, tmp_path):
    lab = exporter(tmp_path / "cache", crashing)
    good = export(exporter(tmp_path / "cache"), tosa)

    error = refusal(lab, tosa, toolchain="next")

    assert (error.kind, error.code) == ("workload", "converter-failed")
    assert "SIGSEGV" in error.message
    assert "Assertion `rank == 4` failed" in error.message
    assert "Toolchain: next (nxlab/next:" in error.message
    command = shlex.split(error.message.rpartition("To repeat it: ")[2])
    assert command[:5] == ["nxlab", "export", "model.tosa", "--toolchain", "next"]
    assert (error.folder / "model.tosa").read_bytes() == tosa.read_bytes()
    assert good.report["toolchain"]["name"] == "executorch-1.5.1"
    assert export(lab, tosa).cached


@pytest.mark.long
def test_a_converter_crash_under_executorch_shows_its_cause(crashing, tmp_path):
    text = (MODELS / "sorter.py").read_text().replace("torch.sort", "").replace(".values", "")
    lab = exporter(tmp_path / "cache", crashing)
    error = refusal(lab, written(tmp_path / "fine.py", text), toolchain="next")
    assert error.code == "converter-failed"
    assert "Assertion `rank == 4` failed" in error.message
    assert list(error.folder.glob("*.tosa"))
