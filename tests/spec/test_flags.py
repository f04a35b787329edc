"""The flags that the table of options yields read what the lab writes."""

import click
import pytest

from nxlab.cli.submit import compare, export, job_options, submit
from nxlab.spec import measurement
from nxlab.spec.options import split


def read(command, *words):
    return command.make_context(command.name, ["net", *words]).params


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"capture": False, "mlia": False, "timing_only": True, "warmup": 0, "priority": -3, "each": "model"},
        {"mlia": True, "sustain_s": 90.5, "score_range": "-1:1", "scores": ["psnr:0", "flip"]},
        {"score_range": 255.0, "labels": {"a b": "c=d", "empty": ""}, "min_effect_percent": 0.5},
    ],
    ids=str,
)
def test_a_jobs_options_come_back_from_their_command_line(options):
    assert job_options(read(compare, *measurement.flags(options))) == options


def test_a_subjects_files_come_back_as_their_names():
    file = {"name": "in.npy", "sha256": "0"}
    subject = {
        "inputs": {"": file},
        "replace": {"w": file},
        "dataset": {"name": "set"},
        "requirements": ["timm"],
    }
    assert split(read(submit, *measurement.flags(subject)))[0] == {
        "inputs": {"": "in.npy"},
        "replace": {"w": "in.npy"},
        "dataset": "set",
        "requirements": "requirements.txt",
    }


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (submit, ["--min-effect", "3"]),
        (compare, ["--publish", "main"]),
        (export, ["--out", ".", "--repeat", "3"]),
    ],
)
def test_a_command_has_only_its_own_flags(command, words):
    with pytest.raises(click.NoSuchOption):
        read(command, *words)


def test_help_says_what_launches_means_to_each_command():
    shown = [" ".join(one.get_help(click.Context(one)).split()) for one in (submit, compare)]
    assert "Timing: --launches N Time this many launches. [default: 5]" in shown[0]
    assert "Timing: --launches N Time at least this many launches of each side." in shown[1]
    assert "[default: 5]" not in shown[1]
