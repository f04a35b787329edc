import importlib.util
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def simulated():
    """The benchmark's simulated lab."""
    path = Path(__file__).parents[2] / "benchmarks" / "verdicts_lab.py"
    spec = importlib.util.spec_from_file_location("verdicts_lab", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
