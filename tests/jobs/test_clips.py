"""A sequence of several clips, and the page that plays it."""

import base64
import csv
import io
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from skimage import data as photographs

from nxlab.quality.choice import Asked, Output
from nxlab.quality.tally import Sample, Tally
from nxlab.workloads.ports import Port
from support import browser
from support.quality import BRIEF
from support.scripted import SHARPEN

CLIPS = [0, 0, 0, 1, 1]
OPTIONS = {"device": "kind=virtual", **BRIEF, "scores": ["psnr", "tpsnr"], "require_scores": ["psnr>=5"]}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """The sharpener runs on its own output. Both clips start from one picture, and later frames' are never read."""
    picture = np.dstack([photographs.astronaut()[60:124, 200:264] / 255, np.ones((64, 64))]).astype("f4")
    states = np.stack([picture * (at in (0, 3)) for at in range(len(CLIPS))])
    path = tmp_path_factory.mktemp("clips") / "clips.npz"
    np.savez(path, input_0=states, target_1=[picture[..., :3]] * len(CLIPS), clip=CLIPS)
    return path


@pytest.fixture(scope="module")
def site(lab):
    lab.run("stop")
    return SimpleNamespace(url=lab.serve(), token=lab.client.create_token("player", "submitter")["token"])


def drawn(tab):
    encoded = tab.evaluate("document.querySelector('canvas').toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))[..., :3]


@pytest.mark.docker
def test_each_clip_starts_anew_and_the_page_plays_what_the_device_gave(lab, site, pool, clips, tmp_path):
    job = lab.finish(lab.client.subject(SHARPEN, dataset=clips, feed=["sharpened=picture"]), **OPTIONS)
    (run,) = job["runs"]
    assert run["state"] == "passed"
    lab.client.fetch(job["id"], tmp_path)
    kept = tmp_path / run["device"]["id"] / "quality"
    given = np.rint(255 * np.load(kept / "output_1.npy")[..., :3])
    assert np.array_equal(given[3:], given[:2]) and not np.array_equal(given[1], given[0])
    changes = [-10 * np.log10(np.mean((change / 255) ** 2)) for change in np.diff(given[:3], axis=0)]
    *first, cut, last = run["frames"][1]["values"]
    assert cut is None and [*first, last] == pytest.approx([*changes, changes[0]], rel=1e-4)
    rows = list(csv.DictReader((kept / "scores.csv").open()))
    assert [bool(row["tpsnr:1@target"]) for row in rows] == [False, True, True, False, True]

    (saved := tmp_path / "saved.html").write_text(lab.client.report(job["id"]))
    with browser.page(http_credentials={"username": "", "password": site.token}) as tab:
        for address in (f"{site.url}/jobs/{job['id']}", saved.as_uri()):
            tab.goto(address)
            label = tab.locator("[data-part=label]")
            expect(label).to_have_text("device, frame 0, clip 1")
            tab.locator("[data-part=screen]").focus()
            for key in ("ArrowLeft", "1"):
                tab.keyboard.press(key)
            expect(label).to_have_text("target, frame 4, clip 2")
            assert np.array_equal(drawn(tab), np.rint(255 * np.load(clips)["target_1"][4]))
            tab.keyboard.press("f")
            expect(label).to_have_text("device, frame 4, clip 2")
            assert np.array_equal(drawn(tab), given[4])
            tab.select_option("[data-part=zoom]", "8")
            assert tab.locator("canvas").bounding_box()["width"] == 8 * 64
            tab.select_option("[data-part=rate]", "2")
            tab.get_by_role("button", name="Play").click()
            expect(label).to_have_text("device, frame 2, clip 1", timeout=60_000)
        assert (tab.errors, tab.outside) == ([], [])


@pytest.mark.docker
def test_a_comparison_plays_a_and_b(lab, site, pool, clips, tmp_path):
    brighter = shutil.copytree(SHARPEN, tmp_path / "brighter", ignore=shutil.ignore_patterns("expected"))
    shader = brighter / "shaders" / "add_detail.comp"
    shader.write_text(shader.read_text().replace("int(lift)", "int(lift) + 25"))
    sides = [
        lab.client.subject(one, dataset=clips, feed=["sharpened=picture"]) for one in (SHARPEN, brighter)
    ]
    job = lab.client.wait(lab.client.compare(*sides, **OPTIONS, max_launches=1)["id"])
    shown = {}
    with browser.page(http_credentials={"username": "", "password": site.token}) as tab:
        tab.goto(f"{site.url}/jobs/{job['id']}")
        for name in ("target", "A", "B"):
            tab.locator(".player").get_by_role("button", name=name, exact=True).click()
            expect(tab.locator("[data-part=label]")).to_have_text(f"{name}, frame 0, clip 1")
            shown[name] = drawn(tab).astype(int)
    assert np.median(shown["B"] - shown["A"]) == 25


def test_the_worst_frames_are_neither_a_warming_history_nor_neighbours():
    errors = np.tile([0.5, 0.3, 0.2, *[0.01] * 17], 2)
    errors[[10, 11, 30, 36]] = 0.1, 0.09, 0.05, 0.04
    port = Port(0, "y", "y", "tensor", "", np.dtype("f4"), (1, 3, 2, 2), "y.npy", prefers_channels_first=True)
    asked, target = Asked(0, "psnr", "target"), np.zeros(port.shape)
    tallies = [Tally(Output(port, True, False, False), [asked], None) for _ in range(2)]
    for at, error in enumerate(errors):
        tallies[0].add(Sample(target + error, target, None, starts_clip=at % 20 == 0))
        tallies[1].add(Sample(target + error, target, None))
    assert [tally.worst(asked, 3) for tally in tallies] == [[10, 30, 36], [0, 20, 1]]
