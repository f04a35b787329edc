"""Whoever does what a message of the exporter tells them gets a pass."""

import hashlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import cures
from support.cure_sentences import cure_sentences
from support.export_batch import export_all, request_for, samples_of
from support.exports import run_in

HERE = Path(__file__).parent
MAKERS = {"onnx": ["cure_files.py"], "litert": ["odd_tflites.py", "tiny_tflite.py"]}


def test_each_cure_in_the_exporter_is_followed_by_a_test():
    listed = {one.says for one in cures.QUICK + cures.SLOW} | cures.ELSEWHERE.keys() | cures.UNFOLLOWED.keys()
    lacking = {sentence: file for sentence, file in cure_sentences().items() if sentence not in listed}
    assert lacking == {}, "Give each a row in tests/support/cures.py."
    assert cures.ELSEWHERE.keys() | cures.UNFOLLOWED.keys() <= cure_sentences().keys()
    for file, test in (one.split("::") for one in cures.ELSEWHERE.values()):
        assert f"def {test}(" in (HERE / file).read_text()


def name_of(one):
    """Many cures end in the same request, which is then exported once."""
    return hashlib.sha256(repr(one).encode()).hexdigest()[:12]


def request_of(one, top):
    (folder := top / name_of(one)).mkdir()
    for name, content in one.files.items():
        if isinstance(content, dict):
            np.savez(folder / name, **content)
        elif isinstance(content, str):
            (folder / name).write_text(content)
        else:
            shutil.copy(content or top / "made" / name, folder / name)
    options = {"params" if key == "given" else key: value for key, value in one.options.items()}
    samples = {
        role: samples_of(folder / options[role]) for role in ("calibration", "dataset") if role in options
    }
    return request_for(folder / one.entry, **options | samples)


def exported(factory, name, table, toolchain):
    tries = {name_of(one): one for cure in table for one in (cure.broken, *cure.cured)}

    def requests(top):
        for script in MAKERS.get(toolchain, ()):
            run_in(toolchain, HERE / "models" / script, top / "made")
        return {key: request_of(one, top) for key, one in tries.items()}

    return export_all(factory, name, toolchain, requests)


@pytest.fixture(scope="module")
def passed():
    return set()


def follow(cure, made, passed, out):
    def said(one):
        result = made[name_of(one)]
        return (
            " ".join(result.warnings.values()) if (result.folder / "export.json").exists() else result.refusal
        )

    pattern = ".*".join(map(re.escape, cure.says.split("{}")))
    assert re.search(pattern, said(cure.broken))
    for one in cure.cured:
        result = made[name_of(one)]
        assert result.report["expected_by"]
        assert not result.report.get("left_out")
        assert not re.search(pattern, said(one))
        # The export itself has run a .pte, on the runtime that a device would use.
        if name_of(one) not in passed and "backend" not in one.options:
            assert result.passes(out)
            passed.add(name_of(one))


@pytest.mark.docker
@pytest.mark.parametrize("cure", cures.QUICK, ids=lambda cure: cure.says[:40])
def test_a_cure_for_a_common_mistake_ends_in_a_pass(cure, tmp_path_factory, passed, tmp_path):
    follow(cure, exported(tmp_path_factory, "cures", cures.QUICK, "executorch-1.5.1"), passed, tmp_path)


@pytest.mark.docker
@pytest.mark.long
@pytest.mark.parametrize("cure", cures.SLOW, ids=lambda cure: cure.says[:40])
def test_any_other_cure_ends_in_a_pass(cure, tmp_path_factory, passed, tmp_path):
    def toolchain_of(one):
        return "litert" if one.broken.entry.endswith(".tflite") else "onnx"

    toolchain = toolchain_of(cure)
    table = [one for one in cures.SLOW if toolchain_of(one) == toolchain]
    follow(cure, exported(tmp_path_factory, f"cures-{toolchain}", table, toolchain), passed, tmp_path)
