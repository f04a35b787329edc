"""Times, their split and NX's counters are read from an ETDump."""

import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.cycles import capture
from nxlab.errors import LabError
from nxlab.report import instruction_times
from nxlab.runtimes.executorch import counters, etdump, timing
from nxlab.workloads import vgf
from nxlab.workloads.program import Program
from nxlab_agent.contract import CaptureRequest
from support import captures
from support.etdumps import dump, event
from support.workloads import DATA

MS = 10**6
REAL = DATA / "programs" / "cpu.etdp"
VGF = DATA / "tiny" / "model.vgf"

_EVENTS = st.tuples(
    st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=20),
    st.integers(-1, 2**31 - 1),
    st.booleans(),
    st.integers(0, 2**63),
    st.integers(0, 2**62),
    st.binary(max_size=20),
)


@given(st.lists(st.lists(_EVENTS, max_size=4), max_size=3))
def test_what_is_written_is_read_back(blocks):
    content = dump(
        [
            event(name, at, at + ns, number, inner=inner, metadata=data)
            for name, number, inner, at, ns, data in block
        ]
        for block in blocks
    )
    assert [
        [(*one[:4], one.end_ns - one.start_ns, bytes(one.metadata)) for one in block]
        for block in etdump.read(content)
    ] == blocks


@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_a_cut_one_is_refused(data):
    content = bytearray(REAL.read_bytes())
    places = st.integers(0, len(content) - 1)
    with pytest.raises(etdump.EtDumpError):
        etdump.read(bytes(content[: data.draw(places)]))
    for at, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=8)):
        content[at] = byte
    try:
        blocks = etdump.read(bytes(content))
    except etdump.EtDumpError:
        return
    assert all(one.ms >= 0 and one.name.isprintable() for block in blocks for one in block)


def test_it_reads_what_flatc_does_from_a_real_one():
    theirs = json.loads(REAL.with_suffix(".json").read_text())
    ours = [
        [one.name, one.instruction, one.start_ns, one.end_ns]
        for block in etdump.read(REAL.read_bytes())
        for one in block
    ]
    assert ours == theirs and len(ours) > 20


def call(scale):
    """A partition of 10 ms, 3 of them copies, and then an operator of 2."""
    steps = [("VGF_COPY_INPUTS", 0, 1), ("VGF_DISPATCH_AND_WAIT", 1, 8), ("VGF_COPY_OUTPUTS", 8, 10)]
    outer = [
        ("DELEGATE_CALL", 0, 10, 0),
        ("native_call_topk.values", 10, 12, 1),
        ("OPERATOR_CALL", 10, 12, 1),
    ]
    return [
        *(event(name, scale * MS * start, scale * MS * end, 0, inner=True) for name, start, end in steps),
        *(event(name, scale * MS * start, scale * MS * end, at) for name, start, end, at in outer),
        event("Method::execute", 0, scale * MS * 13),
    ]


def test_nested_events_count_once_and_the_warm_up_not_at_all(tmp_path):
    (tmp_path / timing.ETDUMP).write_bytes(
        dump([[event("Program::load_method", 0, 5 * MS)], call(9), call(1), call(1)])
    )
    read = timing.from_etdump(tmp_path, 1, 2)
    assert (read.iterations_ms, read.load_ms) == ([13, 13], 5)
    with pytest.raises(LabError, match="3 iterations, not 4"):
        timing.from_etdump(tmp_path, 1, 3)

    program = Program.load(DATA / "programs/nx-cpu/program.json").model_dump()
    program["instructions"] = [
        {
            "id": 0,
            "operators": [{"name": "conv", "location": "a (m.py:3)"}, {"name": "relu", "location": "m.py:4"}],
        },
        {"id": 1, "operators": [{"name": "topk", "location": "m.py:5"}]},
    ]
    calls = timing.calls_of(timing.read_blocks(tmp_path))[1:]
    instructions, split = timing.breakdown(Program(**program), calls)
    assert split == {"total": 13, "partitions": 7, "copies": 3, "operators": 2}
    totals = {
        by: {one["name"]: one["median_ms"] for one in instruction_times.totals(instructions, by)}
        for by in ("line", "type")
    }
    assert totals["line"] == {"(partition 1)": 10, "m.py:5": 2}
    assert totals["type"]["VGF_DISPATCH_AND_WAIT"] == 7 and sum(totals["type"].values()) == 12


def statistics(written, index, **changes):
    """Puts a capture's binaries into the form in which the VGF delegate reports them."""
    folder = written.root / "pipeline_000000"
    (memory,) = written.dispatch_folders[index][0].glob("*.bin")
    files = {
        "debug_database": next(folder.glob("debug_database*")),
        "statistics_info": next(folder.glob("neural_statistics_info*")),
        "statistics_memory": memory,
    }
    blobs = {
        key: {
            "available": True,
            "is_text": path.suffix == ".txt",
            "data": base64.b64encode(path.read_bytes()).decode(),
        }
        for key, path in files.items()
    }
    segments = [{"segment_id": 0, "is_data_graph_pipeline": True, **blobs}]
    return json.dumps({"schema_version": 1, "available": True, "segments": segments, **changes}).encode()


@pytest.mark.parametrize("text_info", [False, True])
def test_counters_give_the_cycles_that_the_capture_layers_files_do(tmp_path, text_info):
    segment = captures.segment_of(vgf.spirv(VGF, VGF.name, 0), random.Random(0), dispatches=(1, 2, 3))
    written = captures.write(tmp_path / "layer", [segment], framed=False, text_info=text_info)

    def decoded(name, gpu="Mali-G2-Ultra-NX MC16", **changes):
        texts = [b"{}", *(statistics(written, index, **changes) for index in (1, 2, 3))]
        calls = etdump.read(
            dump([event(timing.STATISTICS, 0, 1, 4, inner=True, metadata=text)] for text in texts)
        )
        (folder := tmp_path / name).mkdir()
        return capture.read(
            lambda: counters.capture_of(calls, CaptureRequest(1, 1, 3), {4: VGF}, gpu, folder),
            expect=capture.Expectation(1, 1, 3, 1),
            vgfs=[VGF],
        ).cycles

    cycles = decoded("whole")
    assert {one["index"]: one["total_cycles"] for one in cycles["dispatches"]} == written.totals
    assert cycles["layers"] == capture.decode(written.root, vgfs=[VGF])["layers"]
    refusals = {
        "no-statistics": {"available": False},
        "capture-wrong-mode": {"schema_version": 2, "statistics_mode": 0},
        "cycles-unavailable": {"gpu": "Adreno 830"},
    }
    for code, changes in refusals.items():
        with pytest.raises(LabError) as refusal:
            decoded(code, **changes)
        assert refusal.value.code == code
