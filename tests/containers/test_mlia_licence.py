"""What the lab takes of MLIA, and that it can take nothing."""

import pytest

from nxlab.containers import sandbox
from support.images import built, lab_images
from support.lab import LabFolder
from support.scripted import QUICK, SHARPEN, Scripted

pytestmark = pytest.mark.docker


def test_the_image_holds_none_of_the_proprietary_folders():
    search = "find / -xdev ( -path */nx-performance-estimator* -o -name mlia*.whl -o -name target_profiles )"
    lines = []
    sandbox.run(lab_images().client, built("analysis").tag, search.split(), progress=lines.append)
    found = [line for line in lines if not line.startswith("find:")]
    assert [line.rpartition("/mlia/")[2] for line in found] == ["resources/target_profiles"]


def test_a_lab_with_mlia_off_still_has_cycles(tmp_path):
    with LabFolder(tmp_path, "mlia = false\n") as lab:
        Scripted(lab, 1)
        for asked, state in ((None, "passed"), (True, "error")):
            (run,) = lab.finish(SHARPEN, **QUICK | {"mlia": asked, "virtual": 1})["runs"]
            assert (run["state"], run["cycles"]["confirmation"]) == (state, "unconfirmed")
            assert "`mlia = false`" in run["cycles"]["notes"][-1]
        assert "switched off" in lab.run("images", "build", "analysis", code=2).stderr
