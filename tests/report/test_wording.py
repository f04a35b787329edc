"""What results are called, and what stays out of the way."""

import numpy as np
import pytest

from nxlab.client import LabError
from nxlab.jobs import views
from nxlab.report import outcome_wording
from nxlab.server.web import pages
from nxlab.store import jobs
from nxlab.store.records import Sender
from support.lab import LabFolder
from support.scripted import SHARPEN


def test_a_job_over_its_suites_budget_is_not_listed_as_passed(bench):
    bench.noise = 0.0
    for cost in (10, 9):
        bench.add_suite(cost, workload={"max_latency_ms": 9.5, "devices": ["id=a"]})
        bench.night()
    found = bench.read(jobs.matching, 100, jobs.Filter(search="S/NET"))
    *_, within, over = [job for job in bench.read(views.listed_jobs, found) if job["kind"] == "run"]
    assert [(job["state"], outcome_wording.of_job(job)) for job in (over, within)] == [
        ("passed", "over budget"),
        ("passed", "passed"),
    ]
    assert (outcome_wording.listed_latency(over), outcome_wording.listed_cycles(over)) == ("10.00 ms", "")
    assert bench.read(views.document, bench.read(jobs.get, over["id"]))["over_budget"] == over["over_budget"]
    assert "over the budget of 9.5 ms" in bench.read(pages.job, bench.lab.library, over["id"])


def test_a_label_is_found_among_thousands_of_jobs(bench):
    with bench.lab.database.write() as connection:
        for number in range(2100):
            options = {"labels": {"commit": f"{number:04}", "n": str(number % 2050)}}
            bench.lab.transitions.create(
                connection, "run", [], {**options, "name": str(number)}, Sender(user="owner"), None
            )
    found = bench.read(jobs.matching, 5, jobs.Filter(labels={"n": "7"}))
    assert [job.name for job in found] == ["2057", "7"]
    assert len(bench.read(jobs.matching, 50, jobs.Filter(commit="012"))) == 10


def test_what_is_true_of_several_outputs_is_said_once():
    said = [f"output_{n} is the same everywhere." for n in range(3)] + [
        "In int8, output_1 is far (cosine 0.5)."
    ]
    job = {"subjects": [{"export": {"warnings": [{"message": message} for message in said]}}]}
    assert outcome_wording.warnings(job) == [f"{said[0]} The same goes for output_1, output_2.", said[3]]

    checks = [{"name": f"{n}.npy", "passed": True, "message": f"{n} values differ"} for n in range(5)]
    checks.append({"name": "bad.npy", "passed": False, "message": "off by 9"})
    assert outcome_wording.output_checks({"outputs": {"checks": checks}}) == [
        "0.npy and 4 more outputs: within tolerance",
        "bad.npy: off by 9",
    ]


def test_a_list_of_series_shows_only_the_settings_that_differ():
    listed = ["1x8 repeat=50 screen_on=yes", "1x8 repeat=5 screen_on=yes"]
    assert outcome_wording.variants(listed) == ["1x8 repeat=50", "1x8 repeat=5"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda lab: lab.submit(np.zeros(3)), "not a ndarray"),
        (lambda lab: lab.submit(SHARPEN, inputs=np.zeros(3)), "arrays to `subject`"),
        (lambda lab: lab.subject(SHARPEN, inputs=[[1], [1, 2]]), "neither a path nor an array"),
        (lambda lab: lab.subject(SHARPEN, dataset={"input_0": np.array(["a"])}), "array of numbers"),
        (lambda lab: lab.sweep(SHARPEN, {"precision": "int8"}), r"write \['int8'\]"),
        (lambda lab: lab.submit(SHARPEN, launches=np.int64(0)), "launches"),
    ],
)
def test_an_array_in_the_wrong_place_gets_a_cure(lab, call, said):
    with pytest.raises(LabError, match=said):
        call(lab.client)


@pytest.mark.docker
def test_piped_output_has_a_builds_lines_only_if_it_fails(tmp_path):
    (folder := tmp_path / "toolchain").mkdir()
    (folder / "Dockerfile").write_text("ARG PARENT\nFROM ${PARENT}\nRUN echo $((7 * 7))-cause; exit 1\n")
    (tmp_path / "model.py").write_text("def build(): ...\n")
    with LabFolder(tmp_path / "lab", f'[toolchains.broken]\nfolder = "{folder}"\n') as lab:
        done = lab.run(
            "export", tmp_path / "model.py", "--toolchain", "broken", "--out", tmp_path / "out", code=3
        )
        assert "Building the image" in done.stderr and "Step 2" not in done.stderr + done.stdout
        assert "49-cause" in done.stdout
        assert "Step 2" in lab.run("logs", lab.client.jobs()["jobs"][0]["id"]).stdout
