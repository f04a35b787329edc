"""Models that come already converted: .tosa and .tflite."""

from pathlib import Path

import pytest

from nxlab.export.request import ExportError
from support.exports import export, run_and_check, run_in, warnings_of

pytestmark = pytest.mark.docker


def test_a_tosa_file_must_match_the_reference_model_exactly(shared, tosa, tmp_path):
    exported = export(shared, tosa)
    assert exported.report["expected_by"] == "the TOSA reference model"
    assert "max_error = 0.0" in (exported.folder / "workload.toml").read_text()
    assert run_and_check(exported.folder, tmp_path / "out")["passed"] is True


@pytest.mark.parametrize(
    ("keep", "said"), [(slice(300), "damaged"), (slice(8, None), "not a TOSA flatbuffer")]
)
def test_a_damaged_tosa_file_is_bad_input(shared, tosa, tmp_path, keep, said):
    (tmp_path / "cut.tosa").write_bytes(tosa.read_bytes()[keep])
    with pytest.raises(ExportError, match=said) as caught:
        export(shared, tmp_path / "cut.tosa")
    assert caught.value.kind == "input"


@pytest.mark.long
def test_a_uint8_tflite_passes_and_so_does_its_tosa(shared, tmp_path):
    run_in("litert", Path(__file__).with_name("models") / "tiny_tflite.py", tmp_path)

    exported = export(shared, tmp_path / "tiny.tflite")

    report = exported.report
    assert (report["toolchain"]["name"], report["expected_by"]) == ("litert", "LiteRT")
    boundary = report["inputs"] + report["outputs"]
    assert [(tensor["name"], tensor["dtype"], tensor["zero_point"]) for tensor in boundary] == [
        ("frame", "uint8", 0),
        ("history", "uint8", 128),
        ("mixed", "uint8", 128),
        ("edges", "uint8", 128),
    ]
    assert warnings_of(exported) == {"shapes-fixed"}
    assert run_and_check(exported.folder, tmp_path / "out")["passed"] is True
    again = export(shared, exported.folder / "model.tosa")
    assert run_and_check(again.folder, tmp_path / "out")["passed"] is True
