"""A short, seeded run of benchmarks/fuzz.py."""

import math
import runpy
from pathlib import Path

import pytest

fuzzer = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/fuzz.py"))


@pytest.mark.parametrize("name", fuzzer["TARGETS"])
def test_a_parser_succeeds_or_refuses(name):
    outcome = fuzzer["fuzz"](fuzzer["TARGETS"][name], 0, 50, math.inf)
    outcome.findings.pop(fuzzer["SLOW"], None)
    assert outcome.findings == {}


def test_the_fuzzer_finds_a_crash():
    target = fuzzer["Target"](lambda: {"n": b"12"}, lambda folder: int((folder / "n").read_bytes()))
    assert any(kind.startswith("ValueError") for kind in fuzzer["fuzz"](target, 0, 50, math.inf).findings)
