import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nxlab.cycles import spirv
from nxlab.cycles.capture import Expectation, decode, read, with_mlia
from nxlab.errors import LabError
from nxlab.jobs import policy
from nxlab.store.blobs import Blobs
from nxlab.workloads import vgf
from support import captures
from support.workloads import DATA, SHARPEN, VGFS

FIRST = "pipeline_000000"
DISPATCH = f"{FIRST}/session_000000/dispatch_000000"


def segments(count=1, code=None, **options):
    rng = random.Random(1)
    return [captures.segment_of(code, rng, tasks=3, **options) for _ in range(count)]


def code_of(path, module=0):
    return vgf.spirv(path, path.name, module)


def cycles_by_id(cycles):
    return {layer["id"]: layer["cycles"] for layer in cycles["layers"]}


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    gpu=st.sampled_from(["Mali-G1-Ultra", "Mali-G2"]),
    mode=st.sampled_from([0, 1]),
    count=st.integers(1, 3),
    stripes=st.sampled_from([None, None, 1, 40]),
    form=st.fixed_dictionaries(dict.fromkeys(["framed", "text_info", "short_last_block"], st.booleans())),
)
def test_any_capture_decodes_to_its_writers_totals(tmp_path, seed, gpu, mode, count, stripes, form):
    rng = random.Random(seed)
    options = {"gpu": gpu, "mode": mode, "dispatches": (4, 5, 6), "stripes": stripes, "tasks": 6}
    shutil.rmtree(tmp_path)
    parts = [captures.segment_of(None, rng, **options) for _ in range(count)]
    written = captures.write(tmp_path, parts, gpu=gpu, mode=mode, **form)
    cycles = decode(tmp_path, expect=Expectation(mode, 4, 6, count))
    assert {one["index"]: one["total_cycles"] for one in cycles["dispatches"]} == written.totals
    assert cycles["total"] == sorted(written.totals.values())[1] == written.totals[cycles["index"]]
    assert cycles_by_id(cycles) == written.chains[cycles["index"]]
    assert list(cycles_by_id(cycles).values()) == sorted(cycles_by_id(cycles).values(), reverse=True)
    assert len({layer["key"] for layer in cycles["layers"]}) == len(cycles["layers"])
    assert (cycles["mode"], cycles["mlia_total"], cycles["confirmation"]) == (mode, None, "unconfirmed")


def test_each_counter_takes_its_own_busiest_core(tmp_path):
    top = 2**32 - 1
    tasks = {0: [0, top, 1], 1: [1, 5, 40], 9: [0, top, 2, *[0] * 27, 99, 7, 8]}
    captures.write(tmp_path, [captures.Segment(b"\0", [[("Add", "a")]], {0: 0}, {0: {0: tasks}})])
    counters = {name: value for name, value in decode(tmp_path)["counters"].items() if value}
    assert counters == {"nx_active": 2 * top, "dl_active": 40, "me_src0_stall": 7, "me_src1_stall": 8}


def test_sessions_of_one_pipeline_add_up(tmp_path):
    parts = segments() + segments(shares_pipeline=True)
    written = captures.write(tmp_path, parts)
    assert cycles_by_id(decode(tmp_path, expect=Expectation(1, 0, 0, 2))) == written.chains[0]


def test_a_dispatch_that_some_segments_lack_is_left_out(tmp_path):
    written = captures.write(tmp_path, segments(dispatches=(0, 1)) + segments(dispatches=(1,)))
    cycles = decode(tmp_path)
    assert cycles["dispatches"] == [{"index": 1, "total_cycles": written.totals[1]}]
    assert "dispatches 0" in cycles["notes"][-1]


def test_synthetic_counters_never_pass_as_measured(tmp_path):
    captures.write(tmp_path, segments())
    assert decode(tmp_path)["source"] == "synthetic"
    captures.edit(tmp_path / "capture.json", warnings=[])
    assert [decode(tmp_path, synthetic=flag)["source"] for flag in (False, True)] == ["measured", "synthetic"]


def top(**changes):
    return lambda root: captures.edit(root / "capture.json", **changes)


def rewrite(name, change):
    """Changes an artifact, and its size in the document that lists it."""

    def apply(root):
        path = root / name
        path.write_bytes(change(path.read_bytes()))
        [owner] = path.parent.glob("*.json")
        listed = json.loads(owner.read_text())["artifacts"]
        captures.edit(
            owner, artifacts=[{**one, "size": (root / one["path"]).stat().st_size} for one in listed]
        )

    return apply


def link_out(root):
    (root / FIRST).symlink_to((root / FIRST).rename(root.parent / FIRST))


STATISTICS = f"{DISPATCH}/statistics_mode1.bin"
INFO = f"{FIRST}/neural_statistics_info.bin"
PIPELINE = {"id": 0, "path": f"{FIRST}/pipeline.json"}


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (shutil.rmtree, "capture-missing"),
        (top(status="incomplete"), "capture-incomplete"),
        (top(status="error", error="disk full"), "capture-error"),
        (top(pipelines=[]), "capture-empty"),
        (rewrite(STATISTICS, lambda old: bytes(len(old))), "capture-all-zero"),
        (lambda root: (root / STATISTICS).write_bytes(bytes(256)), "capture-truncated"),
        (lambda root: (root / STATISTICS).unlink(), "capture-truncated"),
        (lambda root: (root / DISPATCH / "dispatch.json").write_text("{"), "capture-truncated"),
        (rewrite(STATISTICS, lambda old: old[:65536]), "capture-truncated"),
        (rewrite(STATISTICS, lambda old: old[:-4]), "capture-truncated"),
        (rewrite(INFO, lambda old: old[:-4]), "capture-truncated"),
        (rewrite(INFO, lambda old: old[12:-4]), "capture-damaged"),
        (rewrite(INFO, lambda old: old[12:] * 2), "capture-damaged"),
        (top(capture={"statistics_mode": 0}), "capture-wrong-mode"),
        (top(pipelines=[PIPELINE]), "capture-wrong-count"),
        (
            lambda root: captures.edit(root / DISPATCH / "dispatch.json", executed_index=7),
            "capture-wrong-count",
        ),
        (top(pipelines=[PIPELINE, PIPELINE]), "capture-damaged"),
        (top(pipelines=[{"id": 0, "path": f"../capture/{FIRST}/pipeline.json"}]), "capture-damaged"),
        (link_out, "capture-damaged"),
        (top(schema_version=3), "cycles-unavailable"),
        (top(devices=[{"id": 0, "name": "Mali-G3", "vendor_id": 0x13B5}]), "cycles-unavailable"),
        (top(devices=[{"id": 0, "name": "Mali-G12", "vendor_id": 0x13B5}]), "cycles-unavailable"),
        (rewrite(INFO, lambda old: old[:4] + b"\2" + old[5:]), "cycles-unavailable"),
        (rewrite(f"{FIRST}/debug_database.bin", lambda old: b"<xml/>"), "cycles-unavailable"),
    ],
)
def test_a_bad_capture_gives_no_cycles(tmp_path, spoil, code):
    root = captures.write(tmp_path / "capture", segments(2, dispatches=(0, 1))).root
    spoil(root)
    with pytest.raises(LabError) as caught:
        decode(root, expect=Expectation(1, 0, 1, 2))
    assert (caught.value.kind, caught.value.code) == (
        "lab" if code == "cycles-unavailable" else "device",
        code,
    )


@pytest.mark.parametrize("form", ["no-statistics-memory", "no-debug-database", "no-statistics-info"])
def test_the_layers_forms_of_nothing_to_count_are_no_fault_of_the_phone(form):
    root = DATA / "empty-captures" / form
    decoded = read(root, expect=Expectation(1, 0, 0, 1), vgfs=[VGFS / "float.vgf"])
    assert decoded.cycles is None and [one["type"] for one in decoded.off_nx] == ["Sigmoid"]
    for vgfs in ([], [DATA / "tiny/model.vgf"]):
        with pytest.raises(LabError, match="No NX cycles") as caught:
            decode(root, vgfs=vgfs)
        error = caught.value
        assert (error.kind, error.code) == ("workload", "nothing-counted")
        assert policy.retry(error, needs_person=False, tries=1, max_attempts=3) == policy.Retry.NO


def test_a_float_segment_that_ends_the_whole_capture_is_named_as_the_cause():
    vgfs = [DATA / "tiny/model.vgf", VGFS / "float.vgf"]
    decoded = read(DATA / "empty-captures/no-statistics-memory", vgfs=vgfs)
    assert (decoded.cycles, decoded.off_nx) == (None, None) and "a segment" in decoded.why_none


@pytest.mark.parametrize("change", ["debug_database", "statistics_info", "statistics_enabled"])
def test_a_total_lacks_an_uncounted_segment_only_if_it_has_no_work_for_nx(tmp_path, change):
    def with_second(path):
        vgfs = [DATA / "tiny/model.vgf", path]
        parts = [part for one in vgfs for part in segments(code=code_of(one))]
        written = captures.write(tmp_path / path.stem, parts)
        listing = written.root / "pipeline_000001/pipeline.json"
        kept = [one for one in json.loads(listing.read_text())["artifacts"] if one["type"] != change]
        captures.edit(listing, artifacts=kept, statistics_enabled=change != "statistics_enabled")
        return written, read(written.root, expect=Expectation(1, 0, 0, 2), vgfs=vgfs)

    written, decoded = with_second(VGFS / "float.vgf")
    assert decoded.cycles["total"] == sum(n for key, n in written.chains[0].items() if "segment_0" in key)
    assert [one["type"] for one in decoded.off_nx] == ["Sigmoid"]
    with pytest.raises(LabError, match="a graph segment with integer operators"):
        with_second(SHARPEN / "sharpen.vgf")


def test_an_empty_debug_database_still_gives_the_total(tmp_path):
    written = captures.write(tmp_path, segments())
    rewrite(f"{FIRST}/debug_database.bin", lambda old: b"id\n" * 7)(tmp_path)
    cycles = decode(tmp_path)
    assert cycles["total"] == sum(cycles_by_id(cycles).values()) == written.totals[0]


def test_keys_survive_recompilation(tmp_path):
    def layers(path, first_chain):
        root = captures.write(
            tmp_path / path.stem, segments(code=code_of(path)), first_chain=first_chain
        ).root
        return {layer["key"]: layer for layer in decode(root, vgfs=[path])["layers"]}

    before, after = layers(SHARPEN / "sharpen.vgf", 10), layers(VGFS / "heavier.vgf", 500)
    assert set(before) == {"denoise", "edges", "mix"}
    assert set(after) == {*before, "widen", "narrow"}
    assert before["edges"]["name"] == "edges: Conv2D+Rescale+Clamp"


def test_keys_follow_the_models_order_where_there_are_no_locations(tmp_path):
    [segment] = segments(code=code_of(DATA / "tiny/model.vgf"))
    segment.chains.reverse()
    captures.write(tmp_path, [segment])
    first_ids = {layer["key"]: layer["operators"][0]["spirv_id"] for layer in decode(tmp_path)["layers"]}
    assert first_ids == {"Conv2D+Rescale": 43, "Conv2D+Rescale#2": 56}


def test_a_key_does_not_move_with_the_line(tmp_path):
    [segment] = segments(stripes=1)
    segment.chains = [[("Conv2D", json.dumps({"location": "body.0 (model.py:11)", "note": "a;b"}))]]
    [layer] = decode(captures.write(tmp_path, [segment]).root)["layers"]
    assert (layer["key"], layer["operators"][0]["location"]) == ("body.0", "body.0 (model.py:11)")


@pytest.mark.parametrize(
    ("label", "place"),
    [
        ("/tmp/build-123/net.mlir:3:8", "net.mlir:3"),
        ("model/conv/Relu:0", "model/conv/Relu:0"),
        ("unknown", None),
        ('{"location": "nets/net.py:7"}', "nets/net.py:7"),  # one name for the file, in a module and outside
        ('{"location": "up (nets/net.py:9)"}', "up (nets/net.py:9)"),
        ('{"torch_info": {"nn_module_stack": {"a": ["", "Net"], "b": ["up.1", "Conv2d"]}}}', "up.1"),
        ('{"torch_info": {"stack_trace": ["File \\"/a/net.py\\", line 7, in forward"]}}', "net.py:7"),
        ('{"aten_info": {"node_name": "add_1"}, "torch_info": {"nn_module_stack": "None"}}', "add_1"),
    ],
)
def test_labels_become_places(label, place):
    assert spirv.location(label) == place


def test_segments_are_numbered_as_in_the_vgf(tmp_path):
    path = VGFS / "two-segments.vgf"
    captures.write(tmp_path, segments(code=code_of(path, 2)) + segments(code=code_of(path, 0)), warnings=[])
    cycles = decode(tmp_path, vgfs=[path])
    assert {layer["key"]: layer["segment"] for layer in cycles["layers"]} == {"first": 0, "last": 2}
    assert cycles["notes"] == []
    assert "not the VGF's" in decode(tmp_path, vgfs=[VGFS / "wrong.vgf"] * 2)["notes"][0]


def test_a_capture_of_part_of_a_vgf_gives_no_total(tmp_path):
    path = VGFS / "two-segments.vgf"
    captures.write(tmp_path, segments(code=code_of(path, 0)))
    with pytest.raises(LabError, match="covers 1 graph segments, and the VGF has 2"):
        decode(tmp_path, vgfs=[path])


def test_a_stored_vgf_is_read_once_although_its_date_changes(tmp_path):
    (tmp_path / "scratch").mkdir()
    blobs = Blobs(tmp_path / "blobs", tmp_path / "scratch", tmp_path / "aside")
    stored = blobs.path(blobs.put(SHARPEN / "sharpen.vgf"))
    root = captures.write(tmp_path / "capture", segments(code=code_of(stored))).root
    first = decode(root, vgfs=[stored])
    stored.write_bytes(b"a second read would fail")
    assert decode(root, vgfs=[stored]) == first


@pytest.fixture
def tiny():
    """Decoded cycles, and the real MLIA's report of the same capture."""
    folder = DATA / "tiny-outputs"
    return decode(folder / "capture-synthetic"), json.loads((folder / "mlia-output.json").read_text())


def metric(holder, name):
    return next(one for one in holder["metrics"] if one["name"] == name)


def test_mlia_confirms_every_counter(tiny):
    cycles, document = tiny
    assert with_mlia(cycles, document) == {**cycles, "mlia_total": 3080, "confirmation": "confirmed"}
    theirs = {one["entity_id"]: one for one in document["results"][0]["breakdowns"]}
    for layer in [*cycles["layers"], {"id": "segment/0", "counters": cycles["counters"]}]:
        assert len(layer["counters"]) == 31
        for name, value in layer["counters"].items():
            assert metric(theirs[layer["id"]], f"{name}_cycles")["value"] == value


@pytest.mark.parametrize("total", [3080, 5000])
def test_mlia_wins_a_disagreement(tiny, total):
    cycles, document = tiny
    result = document["results"][0]
    metric(result, "total_cycles")["value"] = total
    metric(result["breakdowns"][0], "total_cycles")["value"] = total - 80
    metric(result["breakdowns"][1], "total_cycles")["value"] = 80
    judged = with_mlia(cycles, document)
    assert (judged["confirmation"], judged["total"], judged["mlia_total"]) == ("disagreed", total, total)
    assert [layer["cycles"] for layer in judged["layers"]] == [total - 80, 80]
    assert judged["dispatches"] == [{"index": 0, "total_cycles": total}]
    assert f"MLIA counts {total:,} cycles in 2 layers, and nxlab 3,080" in judged["notes"][-1]
    assert cycles["confirmation"] == "unconfirmed"


def test_a_report_of_one_segment_is_not_taken_for_the_whole(tiny):
    cycles, document = tiny
    cycles["layers"] += [{**layer, "segment": 1} for layer in cycles["layers"]]
    cycles["total"] *= 2
    judged = with_mlia(cycles, document)
    assert (judged["confirmation"], judged["total"], judged["mlia_total"]) == ("unconfirmed", 6160, None)
    document["results"] *= 2
    assert with_mlia(cycles, document)["confirmation"] == "confirmed"


def test_mlia_may_list_segments_in_another_order(tiny):
    cycles, document = tiny
    cycles["layers"][0] |= {"segment": 0, "id": "chain/segment_0/20001"}
    cycles["layers"][1] |= {"segment": 1, "id": "chain/segment_1/20000"}
    document["results"][0]["breakdowns"][1]["entity_id"] = "chain/segment_1/20001"
    assert with_mlia(cycles, document)["confirmation"] == "confirmed"


def test_an_estimate_confirms_nothing(tiny):
    cycles, document = tiny
    del document["results"][0]["mode"]
    assert with_mlia(cycles, document)["confirmation"] == "unconfirmed"
