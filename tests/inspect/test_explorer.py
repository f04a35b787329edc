import contextlib
import json
import shutil
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from nxlab.cycles.capture import decode
from nxlab.errors import InputError, LabError
from nxlab.inspect.colours import cycles_by_node
from nxlab.inspect.explorer import SUFFIXES, Explorer
from support import exports
from support.images import lab_images
from support.workloads import DATA


def layer(cycles, *operators, segment=0):
    listed = [{"type": kind, "spirv_id": spirv_id, "location": None} for kind, spirv_id in operators]
    return {"name": "chain", "segment": segment, "operators": listed, "cycles": cycles}


TINY_LAYERS = [layer(900, ("Conv2D", 43), ("Rescale", 54)), layer(2180, ("Conv2D", 56), ("Rescale", 57))]


def read(session, path):
    return json.loads(session.request("GET", f"/api/v1/read_text_file?path={quote(str(path))}", {})[2])


def view(session):
    return json.loads(parse_qs(urlsplit(session.path).query)["data"][0])


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    awkward = shutil.copy(DATA / "tiny/model.vgf", tmp_path_factory.mktemp("vgf") / "my model, #1.vgf")
    layers = decode(DATA / "tiny-outputs/capture-synthetic", vgfs=[awkward])["layers"]
    first, second = sorted(layers, key=lambda layer: layer["id"])
    first["cycles"], second["cycles"] = 900, 2180
    opened = Explorer(lab_images()).open([awkward], layers, print, synthetic=True)
    yield opened
    opened.close()


@pytest.mark.docker
def test_each_operator_carries_its_chains_cycles(session):
    assert session.notes == []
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
def test_files_of_one_name_stay_apart_and_a_closed_session_says_so():
    opened = Explorer(lab_images()).open([DATA / "tiny/model.vgf"] * 2, [], print)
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
        overlays = [json.loads(read(opened, path)["content"]) for path in view(opened)["nodeData"]]
    timings = [data for overlay in overlays for data in overlay.values() if "Avg" in data["name"]]
    assert max(result["value"] for data in timings for result in data["results"].values()) > 0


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


def test_a_compilers_own_operators_do_not_stop_the_colouring():
    labels = {"m.vgf": {"0__op_1": "CONV2D", "0__op_2": "RESCALE", "0__op_3": "RESHAPE"}}
    layers = [layer(7, ("Conv2D", 1), ("Rescale", 1), ("Rescale", 2)), layer(1, ("MemoryCopy", 3))]
    assert cycles_by_node(layers, labels) == ({"m.vgf": {"0__op_1": 7, "0__op_2": 7, "0__op_3": 1}}, [])
    assert cycles_by_node([*layers, layer(1, ("MemoryCopy", 4))], labels)[0] == {}


def test_segments_are_found_behind_shaders_and_told_apart_when_equal():
    twins = {"m.vgf": {"1__op_5": "MAX_POOL2D", "3__op_5": "MAX_POOL2D", "4__op_9": "ADD"}}
    layers = [
        layer(10, ("MaxPool", 5), segment=1),
        layer(20, ("MaxPool2D", 5), segment=3),
        layer(1, ("Add", 9), segment=7),
        layer(2, ("Add", 9), segment=7),
    ]
    assert cycles_by_node(layers, twins) == ({"m.vgf": {"1__op_5": 10, "3__op_5": 20, "4__op_9": 3}}, [])
