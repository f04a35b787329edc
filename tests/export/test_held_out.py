"""Which samples calibrate. This part of the exporter needs only NumPy, so it runs here without a container."""

import importlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

from nxlab.export.container import code_folder
from nxlab.jobs.quality import stored_sets

EXAMPLE = [np.full((1, 2), -1, "f4")]


def numbered(*numbers):
    return [[np.float32([[number, 1000]])] for number in numbers]


@pytest.fixture
def calibrate(monkeypatch, tmp_path):
    """Returns the numbers of the samples that calibrated and of those held out, and the export's report."""
    monkeypatch.syspath_prepend(code_folder())
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    answer, held_out, samples = (
        importlib.import_module(f"nxlab_export.{name}") for name in ("answer", "held_out", "samples")
    )
    monkeypatch.setattr(held_out, "_FOLDER", out := tmp_path / "samples")

    def calibrate(given=None, data=None, is_sequence=False):
        example, fed = (EXAMPLE * 2, {1: 0}) if is_sequence else (EXAMPLE, {})
        if data:
            np.save(tmp_path / "input_0.npy", [row[0] for row in data])
        seen, made = [], answer.Made()
        held_out.calibrate(
            seen.append,
            lambda row: [sum(row)],
            example,
            given and held_out.Given("calibration()", iter(given)),
            data and samples.Stored("data", tmp_path, (), example, fed),
            made,
            holding=True,
        )
        prints = [row[0] for row in json.loads((out / "calibrated.json").read_text())]
        assert prints == [stored_sets.fingerprint(row[0]) for row in seen]
        held = np.load(out / "input_0.npy")[:, 0, 0].tolist() if made.held_out_samples else []
        return SimpleNamespace(used=[int(row[0][0, 0]) for row in seen], rows=seen, held=held, made=made)

    return calibrate


@pytest.mark.parametrize(("size", "part"), [(2, 1), (3, 1), (10, 5), (36, 9), (400, 100), (1000, 250)])
def test_a_part_of_the_data_set_calibrates(calibrate, size, part):
    found = calibrate(data=numbered(*range(size)))
    assert (len(set(found.used)), found.made.calibrated_by) == (part, "dataset")


def test_that_part_has_every_class_whether_they_are_sorted_or_take_turns(calibrate):
    used = calibrate(data=numbered(*range(80))).used
    assert {number // 8 for number in used} == set(range(10))
    assert {number % 4 for number in used} == set(range(4))


def test_a_data_set_of_one_sample_is_left_to_judge(calibrate):
    found = calibrate(data=numbered(7, 7, 7))
    assert (found.used, found.made.calibrated_by, found.made.example_judges) == ([-1], "example", False)


def test_a_sequence_calibrates_on_its_end_with_the_state_that_has_built_up(calibrate):
    found = calibrate(data=numbered(*range(40)), is_sequence=True)
    assert found.used == list(range(30, 40))
    assert found.rows[0][1][0, 0] == sum(range(30))


def test_a_frame_that_recurs_does_not_calibrate_so_the_sequence_stays_whole(calibrate):
    assert calibrate(data=numbered(0, 1, 2, 3, 0), is_sequence=True).used == [2, 3]


def test_a_calibration_that_is_the_data_set_gives_only_its_part(calibrate):
    data = numbered(*range(40))
    assert calibrate(given=data, data=data).used == calibrate(data=data).used


def test_a_calibration_that_shares_a_few_samples_is_used_whole(calibrate):
    found = calibrate(given=numbered(0, 1, 2, 90, 91), data=numbered(*range(40)))
    assert (sorted(found.used), found.held) == ([0, 1, 2, 90, 91], [])


@pytest.mark.parametrize(("size", "held"), [(1, []), (2, [1]), (16, [1, 5, 9, 13]), (100, range(1, 100, 16))])
def test_with_no_data_set_some_of_the_calibration_is_held_out(calibrate, size, held):
    found = calibrate(given=numbered(*range(size)))
    assert found.held == list(held)
    assert sorted([*found.used, *found.held]) == list(range(size))
    assert found.made.example_judges


def test_what_also_calibrated_is_neither_held_out_nor_left_to_judge_as_the_example(calibrate):
    found = calibrate(given=[EXAMPLE] * 8)
    assert (found.held, found.made.example_judges) == ([], False)


def test_a_sample_that_sets_the_range_is_not_held_out(calibrate):
    assert calibrate(given=numbered(0, 5000, 2, 3, 4, 5)).held == [5]


def test_two_readers_of_one_image_give_one_fingerprint():
    pixels = np.arange(256, dtype="u1")
    forms = [pixels / 255, pixels.astype("f4") / 255, pixels.astype("f4") * np.float32(1 / 255)]
    assert len(set(map(stored_sets.fingerprint, forms))) == 1
    assert stored_sets.fingerprint(forms[0]) != stored_sets.fingerprint(forms[0][::-1])
