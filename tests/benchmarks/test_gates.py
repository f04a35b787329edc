"""A few cases of benchmarks/gates.py."""

import gates
import pytest
from gates_cases import BASELINES, CASES, HARMLESS, source_of

_BY_NAME = {case.name: case for case in CASES}


def test_every_case_changes_its_model():
    assert len(_BY_NAME) == len(CASES)
    assert {case.baseline for case in CASES} == set(BASELINES)
    for case in CASES:
        source = source_of(case.baseline, case)
        assert source != source_of(case.baseline)
        compile(source, case.name, "exec")


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    with gates.opened(folder) as opened:
        yield opened


@pytest.mark.docker
@pytest.mark.parametrize(
    ("name", "compared", "submitted"),
    [
        ("darkened-no-targets", "outputs-changed", "below-holder"),
        ("other-example-no-targets", "same", "passed"),
        pytest.param("every-label-wrong", "other-samples", "low-score", marks=pytest.mark.long),
        pytest.param("lost-weights", "low-score", "low-score", marks=pytest.mark.long),
        pytest.param("dataset-cut-short", "other-samples", "less-evidence", marks=pytest.mark.long),
    ],
)
def test_the_gate_answers(gate, name, compared, submitted):
    result = gate.run(_BY_NAME[name])
    assert (result.compared.said, result.submitted.said) == (compared, submitted), result
    assert result.is_right and result.is_published == (result.case.kind == HARMLESS)


@pytest.mark.docker
def test_a_bound_publishes_a_change_that_was_meant(gate):
    assert gate.run(_BY_NAME["darkened-no-targets"], "--require-score", "cosine:0>=0.99").is_published
