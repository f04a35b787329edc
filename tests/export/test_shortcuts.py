"""The shortcuts in ExecuTorch's lowering change no byte of what it writes, and nor does chance."""

import pytest

from nxlab.home import bundled
from support.export_batch import PLAIN, export_all, request_for
from support.workloads import sha256

pytestmark = pytest.mark.docker

EXAMPLES = bundled("examples") / "models"
QUICK = {"conv": ("conv_int8.py", {}), "cpu": ("add_sigmoid.py", {"backend": "cpu"})}
LONG = {
    "float": ("add_sigmoid.py", {"precision": "fp32"}),
    "int16": ("upscaler.py", {"precision": "int16"}),
    "digits": ("digits.py", {}),
    "temporal": ("temporal_upscaler.py", {"feed": ["1=history"]}),
    "mobilenet": ("mobilenet.py", {}),
    "deit": ("deit_tiny.py", {}),
}


def written(folder):
    return {path.name: sha256(path) for path in folder.iterdir() if path.suffix in (".tosa", ".vgf", ".pte")}


@pytest.mark.parametrize("cases", [QUICK, pytest.param(LONG, marks=pytest.mark.long)], ids=["quick", "long"])
def test_the_examples_are_lowered_alike(tmp_path_factory, cases):
    def requests(_):
        return {
            name + ending: request_for(EXAMPLES / file, **options)
            for name, (file, options) in cases.items()
            for ending in ("", PLAIN)
        }

    made = export_all(tmp_path_factory, f"shortcuts-{len(cases)}", "executorch-1.5.1", requests)
    for name in cases:
        ours, plain = made[name], made[name + PLAIN]
        assert [("shortcuts" in (one.folder / "export.log").read_text()) for one in (ours, plain)] == [
            True,
            False,
        ]
        assert written(ours.folder) == written(plain.folder), name
        assert "model.pte" in written(ours.folder) and ours.report == plain.report
