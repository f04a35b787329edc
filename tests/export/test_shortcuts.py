"""The shortcuts in ExecuTorch's lowering change no byte of what it writes, and nor does chance."""

from pathlib import Path

import pytest
from generated import plans

from nxlab.containers import sandbox
from nxlab.home import bundled
from support.export_batch import PLAIN, export_all, request_for
from support.images import built, lab_images
from support.workloads import sha256

pytestmark = pytest.mark.docker

TOOLCHAIN = "executorch-1.5.1"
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
WRITE_MODELS = """
import sys
from pathlib import Path
from generated import as_pytorch, plans
for seed in sys.argv[1:]:
    (folder := Path("/work/out", seed)).mkdir()
    as_pytorch.PyTorchNetwork(plans.plan_of(int(seed)), folder)
"""


def generated(count, out):
    seeds = [seed for seed in range(1000, 1100) if plans.plan_of(seed).route == "pytorch"][:count]
    inputs = {f"generated/{path.name}": path for path in Path(plans.__file__).parent.glob("*.py")}
    command = ["python", "-c", WRITE_MODELS, *map(str, seeds)]
    outcome = sandbox.run(lab_images().client, built(TOOLCHAIN).id, command, inputs=inputs, out=out)
    assert outcome.ok, outcome.tail
    return {
        f"seed-{seed}": (out / str(seed) / "model.py", {"precision": plans.plan_of(seed).precision})
        for seed in seeds
    }


def written(folder):
    return {path.name: sha256(path) for path in folder.iterdir() if path.suffix in (".tosa", ".vgf", ".pte")}


@pytest.mark.parametrize(
    ("examples", "count"), [(QUICK, 1), pytest.param(LONG, 12, marks=pytest.mark.long)], ids=["quick", "long"]
)
def test_examples_and_generated_models_are_lowered_alike(tmp_path_factory, tmp_path, examples, count):
    cases = examples | generated(count, tmp_path)

    def requests(_):
        return {
            name + ending: request_for(EXAMPLES / file, **options)
            for name, (file, options) in cases.items()
            for ending in ("", PLAIN)
        }

    made = export_all(tmp_path_factory, f"shortcuts-{len(cases)}", TOOLCHAIN, requests)
    for name in cases:
        ours, plain = made[name], made[name + PLAIN]
        assert [("shortcuts" in (one.folder / "export.log").read_text()) for one in (ours, plain)] == [
            True,
            False,
        ]
        assert written(ours.folder) == written(plain.folder), name
        assert "model.pte" in written(ours.folder) and ours.report == plain.report
