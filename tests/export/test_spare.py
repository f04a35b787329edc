"""An export in a container that was started before it."""

import contextlib

import pytest

from nxlab.containers.sandbox import LABEL
from support.exports import EXAMPLES, export, exporter
from support.images import lab_images
from support.virtual import wait_until

_MARKING = """
import pathlib, sys
mark = pathlib.Path("/tmp/mark")
assert not mark.exists(), "this container was used before"
mark.touch()
print("container", pathlib.Path("/etc/hostname").read_text().strip(), sys.modules["__main__"].__spec__.name)
"""


@pytest.mark.docker
def test_a_spare_gives_the_same_export_and_is_used_once(tmp_path):
    def run(edit):
        (model := tmp_path / "model.py").write_text(
            f"{(EXAMPLES / 'conv_int8.py').read_text()}{_MARKING}# {edit}"
        )
        folder = export(lab, model).folder
        (said,) = (
            line for line in (folder / "export.log").read_text().splitlines() if line.startswith("container")
        )
        return said.split()[1:], {path.name: path.read_bytes() for path in folder.rglob("*.npy")}

    def exists(container):
        return lab_images().client.api.containers(all=True, filters={"label": LABEL, "id": container})

    with contextlib.closing(exporter(tmp_path / "exports", spare=True)) as lab:
        (_, first_started_as), first = run(1)
        (container, started_as), second = run(2)
    assert (first_started_as, started_as) == ("nxlab_export.__main__", "nxlab_export.spare")
    assert first and first == second
    wait_until(lambda: not exists(container))
