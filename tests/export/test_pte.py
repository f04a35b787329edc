import shutil

import numpy as np
import pytest

from support.export_batch import export_all, request_for

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def made(tmp_path_factory, conv):
    def requests(top):
        content = (conv.folder / "model.pte").read_bytes()
        shutil.copy(conv.folder / "model.etrecord", top)
        # The same program, with another operator where it dequantises and another backend for its VGF.
        edits = {
            "model": content,
            "bare": content,
            "cut": content[:400],
            "partial": content.replace(
                b"quantized_decomposed::dequantize", b"my_own_custom_kernel::postfilter"
            ),
            "foreign": content.replace(b"VgfBackend", b"QnnBackend"),
        }
        for name, edited in edits.items():
            (top / f"{name}.pte").write_bytes(edited)
        return {name: request_for(top / f"{name}.pte") for name in edits}

    return export_all(tmp_path_factory, "pte", "executorch-1.5.1", requests)


def test_with_its_etrecord_it_is_the_export_that_it_came_from(made, conv, tmp_path):
    for key in ("vgf_sha256", "inputs", "precision"):
        assert made["model"].report[key] == conv.report[key]
    (output,), (source_output,) = made["model"].report["outputs"], conv.report["outputs"]
    assert output | {"made_by": source_output["made_by"]} == source_output  # only the source names its lines
    ours, theirs = (
        np.load(one.folder / "expected/output_0.npy").astype(int) for one in (made["model"], conv)
    )
    assert np.abs(ours - theirs).max() <= 1
    assert (made["model"].folder / "model.etrecord").exists()


def test_alone_it_runs_on_noise(made, tmp_path):
    assert np.ptp(np.load(made["bare"].folder / "input_0.npy").astype(int)) > 250
    assert made["bare"].passes(tmp_path)


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("cut", "cut.pte is damaged"),
        ("partial", "Left on the CPU:\n  my_own_custom_kernel::postfilter_per_tensor"),
        ("foreign", "needs QnnBackend, which nxlab does not run"),
    ],
)
def test_what_cannot_run_is_named(made, case, said):
    assert said in made[case].refusal
