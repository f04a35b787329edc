"""What judges an exported folder, alone, beside another, and over a tag's holder. The phones are played."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from nxlab.jobs.quality.stored_sets import fingerprint
from nxlab_agent import contract
from support.quality import BRIEF

QUICK = {"device": "id=a", "samples_per_launch": 1, **BRIEF}
PUBLISH = {"name": "net", "publish": "main", **QUICK}
FRAMES = np.random.default_rng(0).random((13, 1, 3, 8, 8), "f4")
EXAMPLE, SAMPLES, ZEROS = FRAMES[0], FRAMES[1:], np.zeros_like(FRAMES[0])
SWAPPED = np.eye(3)[::-1]


def mixed(weights, values):
    return np.einsum("oc,...chw->...ohw", weights, values).astype("f4")


@pytest.fixture(autouse=True)
def _phone_runs_the_model(team):
    phone = team.bench.phones["a"]
    play = phone.run

    def run(batch, destination, *more):
        result, launches = play(batch, destination, *more), []
        for launch, played in zip(batch.launches, result.launches, strict=True):
            files = {name: file.path for name, file in launch.payload.files.items()}
            resources = json.loads(files["scenario.json"].read_text())["resources"]
            given, made = (one["tensor"] for one in resources if "tensor" in one)
            weights = json.loads(re.search("// (.*)", files["mix.comp"].read_text())[1])
            path = destination / launch.name / contract.OUTPUTS / made["dst"]
            np.save(path, mixed(weights, np.load(files[given["src"]])))
            launches.append(replace(played, output_hashes={made["dst"]: contract.File.of(path).sha256}))
        return replace(result, launches=tuple(launches))

    phone.run = run


@pytest.fixture
def exported(tmp_path_factory):
    """Writes the folder of a model that mixes three channels. Each has another hash."""

    def write(weights=None, example=EXAMPLE, **record):
        folder, weights = tmp_path_factory.mktemp("net"), np.eye(3) if weights is None else weights
        shader = f"#version 450\n// {weights.tolist()}\n// {folder.name}\nvoid main() {{}}\n"
        (folder / "mix.comp").write_text(shader)
        (folder / "expected").mkdir()
        np.save(folder / "input_0.npy", example)
        np.save(folder / "expected" / "output_0.npy", mixed(weights, example))
        resources = [{"shader": {"uid": "mix", "src": "mix.comp", "type": "GLSL"}}]
        record |= {"model": "net.py", "precision": "fp32"}
        for role, key, access in (("input", "src", "readonly"), ("output", "dst", "writeonly")):
            uid, form = f"{role}_0", {"format": "VK_FORMAT_R32_SFLOAT", "dims": example.shape}
            resources.append({"tensor": {"uid": uid, key: f"{uid}.npy", "shader_access": access, **form}})
            unscaled = {"layout": "NCHW", "scale": None, "zero_point": None}
            record[f"{role}s"] = [{"position": 0, "name": uid, "uid": uid, **unscaled}]
        bindings = [{"set": 0, "id": n, "resource_ref": uid} for n, uid in enumerate(["input_0", "output_0"])]
        command = {"dispatch_compute": {"shader_ref": "mix", "rangeND": [1, 1, 1], "bindings": bindings}}
        (folder / "scenario.json").write_text(json.dumps({"resources": resources, "commands": [command]}))
        (folder / "export.json").write_text(json.dumps(record))
        return folder

    return write


def calibrated(folder, samples):
    (folder / "samples").mkdir()
    (folder / "samples" / "calibrated.json").write_text(json.dumps([[fingerprint(one)] for one in samples]))
    return folder


def scored(team, source, samples=SAMPLES, targets=None, name="frames.npz"):
    np.savez(path := team.folder / name, input_0=samples, target_0=samples if targets is None else targets)
    return team.ann.subject(source, dataset=path)


def code_of(job):
    return job["error"] and job["error"]["code"]


def test_a_folder_is_not_scored_on_what_calibrated_it_and_keeps_its_hash(team, exported):
    folder = exported(calibrated_by="dataset")
    whole = team.finish(team.ann, scored(team, folder), **PUBLISH)
    part = team.finish(team.ann, scored(team, calibrated(folder, SAMPLES[::3])), **PUBLISH)
    by_name = team.finish(team.ann, scored(team, "net@main"), **QUICK)
    assert [job["runs"][0]["quality"]["samples"] for job in (whole, part, by_name)] == [12, 8, 8]
    assert part["published"] == "net@main"
    assert part["subjects"][0]["workload"] == whole["subjects"][0]["workload"]
    team.ann.fetch(part["id"], team.folder / "out")
    assert np.array_equal(
        np.load(next((team.folder / "out").glob("*/quality/output_0.npy"))),
        np.delete(SAMPLES[:, 0], np.s_[::3], axis=0),
    )
    assert not (team.folder / "out" / "export").exists()

    spent = team.finish(team.ann, scored(team, folder, SAMPLES[::3]), require_scores=["psnr>=20"], **QUICK)
    assert (spent["runs"][0]["quality"], code_of(spent)) == (None, "low-score")


@pytest.mark.parametrize("source", ["frames.npz", "a part of frames.npz"])
def test_a_folder_with_no_fingerprints_is_not_scored_on_the_set_that_it_names(team, exported, source):
    folder = exported(calibrated_on=source)
    job = team.finish(team.ann, scored(team, folder), **QUICK)
    assert job["runs"][0]["quality"] is None and "Export it again" in json.dumps(job)
    other = team.finish(team.ann, scored(team, folder, name="others.npz"), **QUICK)
    assert other["runs"][0]["quality"]["samples"] == 12


def test_a_blank_example_cannot_show_that_two_folders_are_the_same(team, exported):
    def outputs_check(a, b):
        job = team.ann.compare(a, b, max_launches=1, **{**QUICK, "launches": None})
        team.bench.drain()
        (check,) = [one for one in team.ann.job(job["id"])["runs"][0]["checks"] if one["name"] == "outputs"]
        return check

    # Its rows have different sums, so that its output is not one value. Swapping the input's channels keeps them.
    weights, ones = np.diag([1.0, 2, 3]), ZEROS + 1
    a, b = exported(weights, ones), exported(weights @ SWAPPED, ones)
    check = outputs_check(a, b)
    assert (check["result"], check["code"]) == ("not-made", "weak-samples") and "--dataset" in check[
        "message"
    ]
    assert outputs_check(a, shutil.copytree(a, team.folder / "copy"))["result"] == "held"
    assert outputs_check(exported(weights), exported(weights))["result"] == "held"
    assert outputs_check(exported(weights), b)["code"] == "outputs-changed"
    assert outputs_check(scored(team, a), scored(team, exported(weights, ones)))["result"] == "held"


def test_a_tag_stays_unless_the_scores_hold_on_the_holders_evidence(team, exported):
    def publish(source, **options):
        return team.finish(team.ann, source, **PUBLISH, **options)

    good, dim = exported(np.eye(3) * 0.99), exported(np.eye(3) * 0.9)
    holder = publish(scored(team, good))
    refusals = [
        (lambda: scored(team, dim), "below-holder", "psnr against the targets moved by -20.00 dB"),
        (lambda: good, "less-evidence", "this one has none"),
        (lambda: scored(team, good, SAMPLES[:10]), "less-evidence", "only 10 of that job's 12"),
        (lambda: scored(team, dim, targets=SAMPLES * 0.9), "less-evidence", "are not those that judged"),
    ]
    for source, code, said in refusals:
        job = publish(source())
        assert (code_of(job), job["published"]) == (code, None) and said in job["error"]["message"]
    assert holder["id"] in json.dumps(team.ann.published())
    assert publish(scored(team, exported(), FRAMES[::-1]))["published"] == "net@main"
    assert publish(scored(team, dim), require_scores=["psnr:0@target>=20"])["published"] == "net@main"


def test_with_no_targets_a_tag_stays_unless_a_telling_example_gives_the_same_outputs(team, exported):
    def code(folder, **options):
        return code_of(team.finish(team.ann, folder, **PUBLISH | options))

    assert [code(exported()), code(exported())] == [None, None]
    assert code(exported(SWAPPED)) == "below-holder"
    assert code(exported(example=SAMPLES[0])) == "less-evidence"
    assert [code(exported(SWAPPED), timing_only=True), code(exported())] == [None, None]

    weights = np.diag([1.0, 2, 3])
    blank = exported(weights, ZEROS + 1)
    assert [code(blank, publish="blank"), code(blank, publish="blank")] == [None, None]
    assert code(exported(weights @ SWAPPED, ZEROS + 1), publish="blank") == "less-evidence"
