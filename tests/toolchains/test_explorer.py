import contextlib
import io
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
from PIL import Image

from nxlab.errors import InputError, LabError
from nxlab.results.capture import decode
from nxlab.toolchains.explorer import SUFFIXES, Explorer
from nxlab.toolchains.explorer_colours import cycles_by_node
from support import browser, exports
from support.images import lab_images

COLD, HOT = (0xFF, 0xED, 0xA0), (0xF0, 0x3B, 0x20)


def layer(cycles, *operators, segment=0):
    listed = [{"type": kind, "spirv_id": spirv_id, "location": None} for kind, spirv_id in operators]
    return {"name": "chain", "segment": segment, "operators": listed, "cycles": cycles}


TINY_LAYERS = [layer(900, ("Conv2D", 43), ("Rescale", 54)), layer(2180, ("Conv2D", 56), ("Rescale", 57))]


@contextlib.contextmanager
def served(session):
    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = session.request(self.command, self.path, self.headers, body)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{session.path}"
        server.shutdown()


def read(session, path):
    return json.loads(session.request("GET", f"/api/v1/read_text_file?path={quote(str(path))}", {})[2])


def view(session):
    return json.loads(parse_qs(urlsplit(session.path).query)["data"][0])


def rows_of(colour, screenshot):
    """The rows of the graph's pane in which a node of this colour lies."""
    pixels = np.asarray(Image.open(io.BytesIO(screenshot)).convert("RGB"), dtype=int)[:, :900]
    return np.flatnonzero((np.abs(pixels - colour).max(axis=2) < 6).sum(axis=1) > 30)


@pytest.fixture(scope="module")
def session(data, tmp_path_factory):
    awkward = shutil.copy(data / "tiny/model.vgf", tmp_path_factory.mktemp("vgf") / "my model, #1.vgf")
    layers = decode(data / "tiny-outputs/capture-synthetic", vgfs=[awkward])["layers"]
    first, second = sorted(layers, key=lambda layer: layer["id"])
    first["cycles"], second["cycles"] = 900, 2180
    opened = Explorer(lab_images()).open([awkward], layers, print, synthetic=True)
    yield opened
    opened.close()


@pytest.mark.docker
def test_a_screenshot_shows_the_vgf_coloured_by_cycles(session, tmp_path):
    assert session.notes == []
    with served(session) as url, browser.page() as page:
        page.goto(url)
        page.get_by_text("Synthetic NX cycles of chain").first.wait_for()
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            screenshot = page.screenshot(path=tmp_path / "explorer.png")
            cold, hot = rows_of(COLD, screenshot), rows_of(HOT, screenshot)
            if len(cold) > 10 and len(hot) > 10:
                break
    assert len(cold) > 10 and len(hot) > 10
    assert cold.max() < hot.min(), "the cheaper chain comes first in the graph"


@pytest.mark.docker
def test_each_operator_carries_its_chains_cycles(session):
    results = json.loads(read(session, view(session)["nodeData"][0])["content"])["Main"]["results"]
    values = {node: result["value"] for node, result in results.items()}
    assert values == {"0__op_43": 900, "0__op_54": 900, "0__op_56": 2180, "0__op_57": 2180}


@pytest.mark.docker
def test_it_cannot_read_the_labs_files_and_survives_bad_requests(session, tmp_path):
    (tmp_path / "private").write_text("private")
    assert "No such file" in read(session, tmp_path / "private")["error"]
    assert session.request("GET", "/a b\r\nHost: x", {})[0] == 400
    status, headers, _ = session.request("GET", "/", {"Cookie": "token"})
    assert status == 200
    assert headers["Content-Security-Policy"].startswith("default-src 'self'")


@pytest.mark.docker
def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "broken.vgf").write_bytes(b"not a VGF" * 100)
    with pytest.raises(InputError, match=r"cannot read broken\.vgf"):
        Explorer(lab_images()).open([tmp_path / "broken.vgf"], [], print)


@pytest.mark.docker
def test_files_of_one_name_stay_apart_and_a_closed_session_says_so(data):
    opened = Explorer(lab_images()).open([data / "tiny/model.vgf"] * 2, [], print)
    opened.close()
    assert len({model["url"] for model in view(opened)["models"]}) == 2
    with pytest.raises(LabError) as error:
        opened.request("GET", "/", {})
    assert error.value.code == "explorer-closed"


@pytest.mark.docker
@pytest.mark.long
def test_every_file_of_an_export_opens(tmp_path):
    exporter = exports.exporter(tmp_path / "cache")
    folder = exports.export(
        exporter, exports.EXAMPLES / "conv_int8.py", precision="int8", validate=True
    ).folder
    files = [next(folder.rglob(f"*{suffix}")) for suffix in SUFFIXES]
    with contextlib.closing(Explorer(lab_images()).open(files, [], print)) as opened:
        assert len(view(opened)["models"]) == 4
        assert opened.notes == []
        with served(opened) as url, browser.page() as page:
            page.goto(url)
            page.get_by_text("Runtime Total Avg (ms)").first.wait_for()
            page.screenshot(path=tmp_path / "etdump.png")


@pytest.mark.parametrize(
    ("name", "message"), [("model.onnx", "It opens .vgf"), ("run.etdp", "the one .etrecord")]
)
def test_what_it_cannot_open_is_refused_before_any_build(tmp_path, name, message):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        Explorer(lab_images()).open([tmp_path / name], [], pytest.fail)


def test_a_graph_whose_ids_mean_other_operators_is_not_coloured():
    labels = {
        "m.vgf": {"0__op_43": "CONV2D", "0__op_54": "RESCALE", "0__op_56": "ADD", "0__op_57": "RESCALE"}
    }
    cycles, notes = cycles_by_node(TINY_LAYERS, labels)
    assert cycles == {}
    assert "Segment 0 is not coloured" in notes[0]


def test_segments_are_found_behind_shaders_and_told_apart_when_equal():
    twins = {"m.vgf": {"1__op_5": "MAX_POOL2D", "3__op_5": "MAX_POOL2D", "4__op_9": "ADD"}}
    layers = [
        layer(10, ("MaxPool2D", 5), segment=1),
        layer(20, ("MaxPool2D", 5), segment=3),
        layer(1, ("Add", 9), segment=7),
        layer(2, ("Add", 9), segment=7),
    ]
    assert cycles_by_node(layers, twins) == ({"m.vgf": {"1__op_5": 10, "3__op_5": 20, "4__op_9": 3}}, [])
