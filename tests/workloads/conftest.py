import json
import shutil

import numpy as np
import pytest

from nxlab.errors import InputError
from support.workloads import SHARPEN, prepared


@pytest.fixture
def sharpen(tmp_path):
    return shutil.copytree(SHARPEN, tmp_path / "sharpen")


@pytest.fixture
def graph(tmp_path):
    """The example's graph alone, from a .npy file to a .npy file."""
    folder = tmp_path / "graph"
    (folder / "expected").mkdir(parents=True)
    shutil.copy(SHARPEN / "sharpen.vgf", folder / "model.vgf")
    shutil.copy(SHARPEN / "expected/detail.npy", folder / "expected/output.npy")
    np.save(folder / "input.npy", np.arange(4096).astype(np.int8).reshape(1, 64, 64, 1))
    tensor = {"dims": [1, 64, 64, 1], "format": "VK_FORMAT_R8_SINT"}
    bindings = [{"set": 0, "id": 0, "resource_ref": "in"}, {"set": 0, "id": 1, "resource_ref": "out"}]
    scenario = {
        "resources": [
            {"graph": {"uid": "net", "src": "model.vgf"}},
            {"tensor": {"uid": "in", "src": "input.npy", "shader_access": "readonly", **tensor}},
            {"tensor": {"uid": "out", "dst": "output.npy", "shader_access": "writeonly", **tensor}},
        ],
        "commands": [{"dispatch_graph": {"graph_ref": "net", "bindings": bindings}}],
    }
    (folder / "scenario.json").write_text(json.dumps(scenario, indent=1))
    return folder


@pytest.fixture
def ready(tmp_path):
    return lambda path, **options: prepared(path, tmp_path / "scratch", **options)


@pytest.fixture
def refusal(ready):
    """The message with which a path is refused."""

    def message(path, **options):
        with pytest.raises(InputError) as caught:
            ready(path, **options)
        return caught.value.message

    return message
