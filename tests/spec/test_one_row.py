"""An option is added as the architecture page says, to a copy of the package: one row, and nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nxlab

HERE = Path(__file__).parent
ROW = """
    gear: Annotated[int, Ge(0), Le(6), Option(
        "Timing", RUNS | Place.SUITE | Place.WORKLOAD_TOML, "Run in this gear.", "N",
        changes="run", series=True, default=3)]
"""


def test_a_made_up_option_reaches_everywhere_and_changes_no_stored_key(tmp_path):
    package = Path(nxlab.__file__).parent
    copy = shutil.copytree(package, tmp_path / "orchestrator" / "nxlab")
    for name in ("examples", "images", "dashboards"):
        (tmp_path / name).symlink_to(package.parents[1] / name)
    table = copy / "spec" / "options.py"
    table.write_text(table.read_text().replace("\n    repeat: Annotated[", f"{ROW}    repeat: Annotated[", 1))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
        + [str(HERE / name) for name in ("with_a_made_up_option.py", "test_stored_keys.py")],
        env={**os.environ, "PYTHONPATH": str(copy.parent), "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
