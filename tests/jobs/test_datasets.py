"""Data sets on scenarios, whose right outputs numpy gives exactly."""

import csv
import json
import runpy
import shutil
from xml.etree import ElementTree

import flip_evaluator
import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from nxlab.errors import LabError
from support.quality import BRIEF, BRIEF_FLAGS, scores_of
from support.scripted import SHARPEN
from support.virtual import wait_until
from support.workloads import sha256

pytestmark = pytest.mark.docker

_GENERATE = runpy.run_path(str(SHARPEN / "generate.py"))
VIRTUAL = {"device": "kind=virtual", **BRIEF}


def sharpened(rgb):
    rgb = rgb.astype(np.int64)
    luma = ((rgb @ np.array([77, 150, 29]) + 128) >> 8) - 128
    return np.clip(rgb + _GENERATE["run"](_GENERATE["network"](), luma[..., np.newaxis]), 0, 255).astype("u1")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """The folder, its blurred inputs and its targets. The names sort in another order as text."""
    folder, whole = tmp_path_factory.mktemp("sets") / "photos", photographs.astronaut()
    targets = [whole[30 * n : 30 * n + 64, 200:264] for n in range(11)]
    inputs = [np.asarray(Image.fromarray(one).resize((32, 32)).resize((64, 64))) for one in targets]
    for name, images in (("input_0", inputs), ("target_1", targets)):
        (folder / name).mkdir(parents=True)
        for n, image in enumerate(images):
            Image.fromarray(image).save(folder / name / f"frame{n}.png")
    return folder, inputs, targets


def test_image_scores_are_the_libraries_and_a_gate_fails_the_job(lab, pool, photos, tmp_path):
    folder, inputs, targets = photos
    kept = ["--out", tmp_path, "--junit", tmp_path / "junit.xml", "--markdown", tmp_path / "job.md"]
    gates = ["--require-score", "ssim>=0.5", "--require-score", "psnr>=60"]
    command = [
        "submit",
        SHARPEN,
        "--dataset",
        folder,
        "--device",
        f"id={pool.ids[0]}",
        *BRIEF_FLAGS,
        *gates,
        *kept,
    ]
    printed = lab.run(*command, code=1).stdout
    job = json.loads((tmp_path / "result.json").read_text())
    (run,) = job["runs"]

    right = [sharpened(one) for one in inputs]
    given = np.load(tmp_path / pool.ids[0] / "quality" / "output_1.npy")
    assert np.array_equal(np.rint(255 * given[..., :3]), right)
    pairs = [(target / 255, image / 255) for target, image in zip(targets, right, strict=True)]
    gaussian = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    each = {
        "psnr": [peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs],
        "ssim": [structural_similarity(*pair, data_range=1, channel_axis=2, **gaussian) for pair in pairs],
        "flip": [flip_evaluator.evaluate(a.astype("f4"), b.astype("f4"), "LDR")[1] for a, b in pairs],
    }
    assert run["quality"] == {
        "samples": 11,
        "scores": [
            {
                "output": 1,
                "name": name,
                "against": "target",
                "value": pytest.approx(np.mean(values), rel=1e-4 if name == "flip" else 1e-5),
                "float": None,
                "worst_sample": (np.argmax if name == "flip" else np.argmin)(values),
            }
            for name, values in each.items()
        ],
    }
    with (tmp_path / pool.ids[0] / "quality" / "scores.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [float(row["psnr:1@target"]) for row in rows] == pytest.approx(each["psnr"], rel=1e-5)

    assert (job["state"], run["error"]["code"]) == ("failed", "low-score")
    assert "psnr" in run["error"]["message"] and "ssim" not in run["error"]["message"]
    assert run["latency_ms"] and run["outputs"]["passed"]
    assert "at least 60" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").get("message")
    said = f"{np.mean(each['ssim']):.4f}"
    assert said in printed and said in (tmp_path / "job.md").read_text()
    report = lab.client.report(job["id"])
    assert f"frame{np.argmin(each['psnr'])}.png" in report
    assert report.count('src="data:image/png;base64,') == 3 * 4


@pytest.mark.long
def test_a_sequence_through_shaders_survives_a_lost_phone(lab, pool, photos, tmp_path):
    _, inputs, targets = photos
    frames = 30
    target = np.stack([targets[0] / 255] * frames)
    np.savez(tmp_path / "still.npz", input_0=inputs[0][np.newaxis] / 255, target_1=target)
    with pytest.raises(
        LabError, match=r"sample 0 is \[64, 64, 3\], but input 0 \(picture\) is \[1, 64, 64, 4\]"
    ):
        lab.client.submit(
            lab.client.subject(SHARPEN, dataset=tmp_path / "still.npz", feed=["1=0"]), **VIRTUAL
        )
    first = np.dstack([inputs[0] / 255, np.ones((64, 64))])[np.newaxis]
    np.savez(tmp_path / "still.npz", input_0=first, target_1=target)
    subject = lab.client.subject(SHARPEN, dataset=tmp_path / "still.npz", feed=["sharpened=picture"])

    pool.script(wall_s=1)
    asked = {"scores": ["psnr", "tpsnr"], "require_scores": ["psnr>=5"]}  # it sharpens past the default floor
    job_id = lab.client.submit(subject, samples_per_launch=8, **asked, **VIRTUAL)["id"]

    def started():
        return [one for one in lab.client.events(job_id)["events"] if one["text"].startswith("samples ")]

    lost = wait_until(lambda: started()[2:])[0]["device"]
    pool.fault(lost, "unplug")
    (run,) = lab.client.wait(job_id)["runs"]
    assert run["state"] == "passed" and run["device"]["id"] != lost
    carried_on = [one["text"] for one in started() if one["device"] != lost]
    assert carried_on in (["samples 17 to 24 of 30", "samples 25 to 30 of 30"], ["samples 25 to 30 of 30"])

    right = [sharpened(inputs[0])]
    while len(right) < frames:
        right.append(sharpened(right[-1]))
    lab.client.fetch(job_id, tmp_path / "out")
    given = np.load(tmp_path / "out" / run["device"]["id"] / "quality" / "output_1.npy")
    assert np.array_equal(np.rint(255 * given[..., :3]), right)
    real = np.array(right) / 255
    psnr, tpsnr = run["frames"]
    assert psnr["values"] == pytest.approx(
        [peak_signal_noise_ratio(target[0], one) for one in real], rel=1e-5
    )
    changes = [-10 * np.log10(np.mean(change**2)) for change in np.diff(real, axis=0)]
    assert (tpsnr["first"], tpsnr["values"]) == (1, pytest.approx(changes, rel=1e-4))
    assert psnr["values"][-1] < psnr["values"][0] - 3
    assert "frame by frame" in lab.client.report(job_id)


_MIX = """#version 460
#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 1) in;
layout(set = 0, binding = 0) readonly uniform tensorARM<int8_t, 4> frame;
layout(set = 0, binding = 1) readonly uniform tensorARM<int8_t, 4> state;
layout(set = 0, binding = 2) writeonly uniform tensorARM<int16_t, 4> mixed;
void main() {
    uvec3 at = gl_GlobalInvocationID;
    int8_t a, b;
    tensorReadARM(frame, uint[](0, at.x, at.y, at.z), a);
    tensorReadARM(state, uint[](0, at.x, at.y, at.z), b);
    tensorWriteARM(mixed, uint[](0, at.y, at.z, at.x), int16_t(50 * int(a) + 90 * int(b)));
}
"""


def test_a_state_is_requantised_and_transposed_between_frames(lab, pool, tmp_path):
    """As an exported model's is, whose output has another scale, type and layout than its input."""
    tensors = {
        "input_0": ("R8", [1, 2, 3, 5], "NCHW", 0.01, -3),
        "input_1": ("R8", [1, 2, 3, 5], "NCHW", 0.013, 7),
        "output_0": ("R16", [1, 3, 5, 2], "NHWC", 0.0001, 0),
    }
    resources, record = [{"shader": {"uid": "mix", "src": "mix.comp", "type": "GLSL"}}], {"in": [], "ou": []}
    for uid, (kind, dims, layout, scale, zero) in tensors.items():
        access = (
            {"shader_access": "readonly"} if "in" in uid else {"shader_access": "writeonly", "dst": "o.npy"}
        )
        resources.append({"tensor": {"uid": uid, "format": f"VK_FORMAT_{kind}_SINT", "dims": dims, **access}})
        record[uid[:2]].append(
            {
                "position": int(uid[-1]),
                "name": uid,
                "uid": uid,
                "layout": layout,
                "scale": scale,
                "zero_point": zero,
            }
        )
    bindings = [{"set": 0, "id": n, "resource_ref": uid} for n, uid in enumerate(tensors)]
    command = {"dispatch_compute": {"shader_ref": "mix", "rangeND": [2, 3, 5], "bindings": bindings}}
    (folder := tmp_path / "mixer").mkdir()
    (folder / "mix.comp").write_text(_MIX)
    (folder / "scenario.json").write_text(json.dumps({"resources": resources, "commands": [command]}))
    exported = {"model": "mixer.py", "precision": "int8", "inputs": record["in"], "outputs": record["ou"]}
    (folder / "export.json").write_text(json.dumps(exported))

    frames = np.random.default_rng(0).uniform(-1, 1, (9, 2, 3, 5)).astype("f4")
    state, right = np.zeros((2, 3, 5), "f4"), []
    for frame in frames:
        a, b = (
            np.clip(np.rint(values * np.float32(1 / scale)) + zero, -128, 127)
            for values, scale, zero in ((frame, 0.01, -3), (state, 0.013, 7))
        )
        right.append(state := (50 * a + 90 * b).astype("f4") * np.float32(0.0001))
    np.savez(tmp_path / "frames.npz", input_0=frames, target_0=right)
    subject = lab.client.subject(folder, dataset=tmp_path / "frames.npz", feed=["0=1"])
    job = lab.finish(subject, samples_per_launch=5, scores=["psnr"], score_range="-1:1", **VIRTUAL)
    assert scores_of(job["runs"][0]) == {(0, "psnr", "target"): 100}
    said = [one["text"] for one in lab.client.events(job["id"])["events"]]
    assert "samples 6 to 9 of 9" in said and not any("window" in text for text in said)

    np.save(tmp_path / "real.npy", frames[0].astype("f8"))
    job = lab.finish(lab.client.subject(folder, inputs={"input_0": tmp_path / "real.npy"}), **VIRTUAL)
    lab.client.fetch(job["id"], tmp_path / "out")
    stored = np.load(next((tmp_path / "out").glob("*/outputs/o.npy")))
    assert np.array_equal(stored[0].transpose(2, 0, 1), 50 * (np.rint(frames[0] * np.float32(100)) - 3))


def test_a_loop_gives_each_sample_the_outputs_of_a_launch_of_its_own(lab, pool, tiny, tmp_path):
    def outputs(name, samples, **options):
        np.savez(tmp_path / f"{name}.npz", input_0=samples)
        job = lab.finish(lab.client.subject(tiny, dataset=tmp_path / f"{name}.npz"), **options, **VIRTUAL)
        lab.client.fetch(job["id"], tmp_path / name)
        said = [one["text"] for one in lab.client.events(job["id"])["events"]]
        return np.load(next((tmp_path / name).glob("*/quality/output_0.npy"))), said

    samples = np.random.default_rng(0).integers(-128, 128, (130, 1, 32, 32, 3), "i1")
    samples[77] = np.load(tiny / "input.npy")
    together, said = outputs("together", samples)
    assert {"samples 1 to 128 of 130", "samples 129 to 130 of 130"} <= set(said)
    assert np.array_equal(together[77], np.load(tiny / "expected/output.npy")[0])
    assert len({one.tobytes() for one in together}) == 130
    chosen = [0, 1, 127, 129]
    assert np.array_equal(together[chosen], outputs("apart", samples[chosen], samples_per_launch=1)[0])


@pytest.mark.parametrize("name", ["scores.csv", "files.json"])
def test_damaged_scores_are_named_and_never_fetched(lab, pool, photos, tmp_path, name):
    job = lab.finish(lab.client.subject(SHARPEN, dataset=photos[0]), **VIRTUAL)
    (path,) = lab.home.glob(f"artifacts/jobs/{job['id']}/*/quality/{name}")
    sound = path.read_bytes()
    path.write_bytes(sound.replace(b"1", b"7", 1))
    try:
        assert (
            f"{name} is damaged"
            in lab.json("fetch", job["id"], "--out", tmp_path, code=3)["error"]["message"]
        )
        assert [one["jobs"] for one in lab.client.verify()["damaged"]] == [[job["id"]]]
    finally:
        path.write_bytes(sound)
    assert lab.client.verify()["damaged"] == []


def test_a_comparison_fails_a_model_that_is_only_worse(lab, pool, photos, tmp_path):
    worse = shutil.copytree(SHARPEN, tmp_path / "worse", ignore=shutil.ignore_patterns("expected"))
    shader = worse / "shaders" / "add_detail.comp"
    shader.write_text(shader.read_text().replace("int(lift)", "int(lift) + 25"))
    flags = ["--dataset", photos[0], "--score", "psnr,flip", "--device", "kind=virtual", *BRIEF_FLAGS]
    job = lab.json("compare", SHARPEN, worse, *flags, "--max-launches", 2, code=1)
    rows = {row["metric"]: row for row in job["results"]}
    assert (job["verdict"], job["runs"][0]["error"]["code"]) == ("regressed", "regressed")
    assert [rows[name]["verdict"] for name in ("psnr", "flip")] == ["regressed"] * 2
    assert rows["psnr"]["difference_interval"][1] < 0 < rows["flip"]["difference_interval"][0]
    assert rows["psnr"]["a"] == scores_of(job["runs"][0]["comparison"]["a"])[1, "psnr", "target"]
    assert rows["latency"]["verdict"] != "regressed"
    assert "psnr of output 1 against target" in lab.client.report(job["id"])


def test_bgra_images_and_a_signed_range_score_as_rgba_does(lab, pool, photos, tmp_path):
    swapped = shutil.copytree(SHARPEN, tmp_path / "bgra", ignore=shutil.ignore_patterns("expected"))
    text = (swapped / "scenario.json").read_text().replace("R8G8B8A8", "B8G8R8A8")
    (swapped / "scenario.json").write_text(text.replace("sharpened.png", "sharpened.dds"))
    inputs = np.array([np.dstack([one, np.full((64, 64), 255)]) for one in photos[1][:2]]) / 255
    right = np.array([sharpened(one) for one in photos[1][:2]]) / 255
    np.savez(tmp_path / "set.npz", input_0=inputs, target_1=right + 0.01)
    flags = ["--dataset", tmp_path / "set.npz", "--score", "psnr", "--device", "kind=virtual", *BRIEF_FLAGS]
    (run,) = lab.json("submit", swapped, *flags, "--score-range", "-1:1")["runs"]
    assert scores_of(run) == {(1, "psnr", "target"): pytest.approx(20 * np.log10(2 / 0.01), rel=1e-4)}


_PICKER = """
import torch

def build():
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 4, bias=False), torch.nn.Flatten())
    net[0].weight.data = torch.eye(3).reshape(3, 3, 1, 1).repeat(1, 1, 4, 4) / 16
    return net, (torch.rand(1, 3, 4, 4),)

def calibration():
    return [torch.full((1, 3, 4, 4), level / 8) for level in range(9)]
"""


def stored_bytes(lab):
    return sum(path.stat().st_size for path in lab.home.glob("artifacts/blobs/*/*"))


def test_a_model_is_held_to_its_labels_and_nothing_is_kept_of_a_refused_set(lab, pool, tmp_path):
    """The model names an image's strongest colour."""
    (model := tmp_path / "picker.py").write_text(_PICKER)
    (folder := tmp_path / "set").mkdir()
    for n in range(30):
        Image.new("RGB", (4, 4), tuple(int(one) for one in np.roll([250 - n, 40, n], n))).save(
            folder / f"{n}.png"
        )

    def ended(dataset):
        subject = lab.client.subject(model, dataset=dataset)
        return lab.client.wait(lab.client.submit(subject, require_scores=["top1>=0.9"], **VIRTUAL)["id"])

    assert "'top1@float>=0.9'" in ended(folder)["error"]["message"]
    for shift, state in ((0, "passed"), (1, "failed")):
        (folder / "labels.csv").write_text("".join(f"{n}.png,{(n + shift) % 3}\n" for n in range(30)))
        job = ended(folder)
        assert (job["state"], scores_of(job["runs"][0])[0, "top1", "target"]) == (state, 1 - shift)

    (large := tmp_path / "large").mkdir()
    Image.new("RGB", (2000, 2000)).save(large / "0.png")
    before = stored_bytes(lab)
    refused = ended(large)
    with pytest.raises(LabError) as again:  # at once, as the model's shapes are known by now
        lab.client.rerun(refused["id"])
    assert "[2000, 2000, 3]" in refused["error"]["message"] == again.value.message
    wait_until(lambda: stored_bytes(lab) < before + 10**6)
    assert lab.client.verify()["damaged"] == []


def test_bytes_are_refused_though_the_model_was_calibrated_on_them(lab, pool, tmp_path):
    (model := tmp_path / "picker.py").write_text(_PICKER.partition("def calibration")[0])
    pixels = np.random.default_rng(0).integers(0, 256, (12, 3, 4, 4))
    job = lab.finish(lab.client.subject(model, dataset={"input_0": pixels}), **VIRTUAL)
    assert job["error"]["code"] == "dataset-misfit" and "dividing by 255" in job["error"]["message"]


def test_a_refusal_leaves_only_what_a_job_needs(lab, pool, photos, tmp_path):
    np.savez_compressed(
        tmp_path / "set.npz", input_0=np.zeros((100, 64, 64, 4)), target_1=np.zeros((100, 64, 64, 3))
    )
    subject = lab.client.subject(SHARPEN, dataset=tmp_path / "set.npz")
    before = stored_bytes(lab)
    with pytest.raises(LabError, match="not a classifier's"):
        lab.client.submit(subject, scores=["top1"], **VIRTUAL)
    assert stored_bytes(lab) < before + 10**6

    subject = lab.client.subject(SHARPEN, dataset=photos[0])
    job = lab.client.submit(subject, scores=["psnr"], **VIRTUAL)
    with pytest.raises(LabError, match="not a classifier's"):
        lab.client.submit(subject, scores=["top1"], **VIRTUAL)
    assert lab.client.wait(job["id"])["state"] == "passed"


_GOOD = np.zeros((4, 32, 32, 3), "i1")


@pytest.mark.parametrize(
    ("arrays", "options", "said"),
    [
        (
            {"input_0": _GOOD.transpose(0, 3, 1, 2)},
            {},
            r"input_0 of sample 0 is \[3, 32, 32\].* is \[1, 32, 32, 3\].*transpose",
        ),
        (
            {"input_0": _GOOD + np.arange(4).reshape(4, 1, 1, 1) // 3 / 2},
            {},
            "sample 3 holds 0.5.*no known scale",
        ),
        ({"input_0": _GOOD.astype("u1") + 200}, {}, "holds 200.*int8"),
        ({"input_0": _GOOD, "input_1": _GOOD}, {}, "there is no input 1"),
        ({"input_0": _GOOD, "target_0": np.arange(4)}, {}, r"target_0 of sample 0 is \[\].*\[1, 32, 32, 8\]"),
        ({"input_0": _GOOD}, {"scores": ["psnr"]}, "no target_0 in a data set and no float model"),
        ({"input_0": _GOOD}, {"scores": ["top1"]}, "not a classifier's"),
        ({"input_0": _GOOD}, {"scores": ["pnsr"]}, "Did you mean 'psnr'"),
        ({"input_0": _GOOD}, {"require_scores": ["top1>=90"]}, "write 0.9"),
        ({"input_0": _GOOD}, {"require_scores": ["psnr"]}, "needs its quotes"),
        ({"input_0": _GOOD}, {"feed": ["0=0"]}, r"is \[1, 32, 32, 8\], but input 0"),
        (None, {"feed": ["0=0"]}, "needs a --dataset"),
        (None, {"require_scores": ["cosine>=0.9"]}, "no float model"),
    ],
)
def test_what_does_not_fit_is_refused_before_there_is_a_job(lab, tiny, tmp_path, arrays, options, said):
    if arrays:
        np.savez(tmp_path / "set.npz", **arrays)
    before, options = lab.client.jobs(1), dict(options)
    subject = lab.client.subject(tiny, dataset=arrays and tmp_path / "set.npz", feed=options.pop("feed", ()))
    with pytest.raises(LabError, match=said):
        lab.client.submit(subject, **options)
    assert lab.client.jobs(1) == before


def test_a_suites_data_set_is_checked_at_once_and_outlives_gc(lab, tiny, tmp_path):
    np.savez(tmp_path / "set.npz", input_0=_GOOD + 1, target_0=np.ones((4, 32, 32, 8), "i1"))
    text = f'[[workloads]]\npath = "{tiny}"\ndataset = "set.npz"\nscore = "%s"\nrequire_score = "psnr>=5"\n'
    (tmp_path / "kept.toml").write_text(text % "top5")
    assert "not a classifier's" in " ".join(
        lab.run("suite", "add", tmp_path / "kept.toml", code=2).stderr.split()
    )
    (tmp_path / "kept.toml").write_text(text % "psnr")
    lab.run("suite", "add", tmp_path / "kept.toml")
    lab.client.gc(0)
    assert list(lab.home.rglob(sha256(tmp_path / "set.npz")))
