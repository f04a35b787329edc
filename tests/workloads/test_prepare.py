import json
import shutil
import unicodedata

import numpy as np
import pytest

from nxlab import limits
from nxlab.errors import InputError
from nxlab.runtimes.interface import NamedFile
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.workloads.info import WorkloadInfo
from support.workloads import DATA, VGFS, dds_bytes, edit_scenario, hashes, resources_of, set_fields


def scenario_of(workload):
    return json.loads(workload.files["scenario.json"].read_text())


def named(path):
    return NamedFile(path.name, path)


def add_resources(folder, *resources):
    edit_scenario(folder, lambda document, _: document["resources"].extend(resources))


def test_the_example_is_described(sharpen, ready):
    info = ready(sharpen).info
    assert info.shipped == [
        "blurred.png",
        "scenario.json",
        "shaders/add_detail.comp",
        "shaders/to_luma.comp",
        "sharpen.vgf",
    ]
    assert (info.name, info.outputs, info.vgfs) == (
        "sharpen",
        ["detail.npy", "sharpened.png"],
        ["sharpen.vgf"],
    )
    assert (info.graph_dispatches, info.pipelines, info.input_shapes) == (1, 1, {"picture": [1, 64, 64, 1]})
    assert WorkloadInfo.model_validate_json(info.model_dump_json()) == info


def test_a_prepared_workload_prepares_to_itself(sharpen, ready, tmp_path):
    (sharpen / "workload.toml").write_text("capture = 3\n[tolerance.'detail.npy']\nmin_cosine = 1e-5\n")
    first = ready(sharpen)
    again = prepare(first.files, "scenario.json", tmp_path / "again")
    assert (hashes(again), again.info) == (hashes(first), first.info)
    assert WorkloadInfo.model_validate_json(first.info.model_dump_json()).capture == (3, 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_workload_saved_on_windows_is_the_same_workload(sharpen, ready, encoding):
    clean = hashes(ready(sharpen))
    set_fields(sharpen, "to_luma", src=r".\Shaders\To_Luma.COMP", include_dirs=["SHADERS\\include\\"])
    set_fields(sharpen, "luma", dims=[1.0, 64.0, 64.0, 1.0])
    edit_scenario(
        sharpen, lambda top, _: top["commands"][0]["dispatch_compute"]["bindings"][0].update(set=0.0)
    )
    for path in [*sharpen.glob("*.json"), *sharpen.glob("*.toml"), *sharpen.glob("shaders/**/*.*")]:
        path.write_text(path.read_text(), encoding, newline="\r\n")
    for name in ("scenario.json", "workload.toml", "expected/detail.npy", "expected"):
        (sharpen / name).rename((sharpen / name).with_name((sharpen / name).name.upper()))
    assert hashes(ready(sharpen)) == clean


def test_names_may_hold_spaces_commas_and_accents(graph, ready):
    (graph / "my data").mkdir()
    (graph / "input.npy").rename(graph / unicodedata.normalize("NFD", "my data/entrée, 1.npy"))
    set_fields(graph, "in", src="my data\\entrée, 1.npy")
    set_fields(graph, "out", dst="out\\résultat, 1.npy")
    shutil.rmtree(graph / "expected")
    workload = ready(graph)
    assert resources_of(scenario_of(workload))["in"]["src"] == "my data/entrée, 1.npy"
    assert "my data/entrée, 1.npy" in workload.info.shipped
    assert workload.info.outputs == ["out/résultat, 1.npy"]


def test_a_name_that_could_mean_two_files_is_refused(graph, ready, refusal):
    shutil.copy(graph / "input.npy", graph / "INPUT.npy")
    assert "input.npy" in ready(graph).files
    set_fields(graph, "in", src="Input.npy")
    assert "could mean 'INPUT.npy' or 'input.npy'" in refusal(graph)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_fortran_order_and_big_endian_arrays_are_the_same_array(ready, tmp_path, dtype, order):
    values = np.arange(6, dtype="<f4").reshape(2, 3)
    np.save(tmp_path / "clean.npy", values)
    np.save(tmp_path / "x.npy", np.asarray(values, dtype, order=order))
    workload = ready(VGFS / "mixed.vgf", inputs={"input_0": named(tmp_path / "x.npy")})
    assert workload.files["x.npy"].read_bytes() == (tmp_path / "clean.npy").read_bytes()


@pytest.mark.parametrize("name", ["input.npy", "expected/output.npy"])
@pytest.mark.parametrize(
    ("array", "said"),
    [
        (np.zeros((1, 64, 64, 1), np.uint8), "is uint8 [1, 64, 64, 1], but"),
        (np.zeros((1, 64, 64, 1), np.float32), "Convert its values to int8"),
        (np.zeros((1, 1, 64, 64), np.int8), "is int8 [1, 1, 64, 64], but"),
        (np.array([{}]), "not plain numbers"),
    ],
)
def test_an_array_that_disagrees_with_the_scenario_is_refused(graph, refusal, name, array, said):
    np.save(graph / name, array)
    message = refusal(graph)
    assert message.startswith(name)
    assert said in message


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("input.npy", lambda old: old[:-1], "cut short"),
        ("input.npy", lambda old: b"", "is empty"),
        ("input.npy", lambda old: b"PK\3\4", "a .npz"),
        ("input.npy", lambda old: old.replace(b"descr", b"(((((", 1), "damaged .npy header"),
        ("input.npy", lambda old: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.vgf", lambda old: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.vgf", lambda old: old[:-100], "cut short"),
        ("model.vgf", lambda old: old[:60], "cut short"),
        ("model.vgf", lambda old: b"<html>", "not a VGF"),
        ("model.vgf", lambda old: old[:128] + b"\xff" * (len(old) - 128), "is damaged"),
        ("model.vgf", lambda old: old[:8] + b"\x09" + old[9:], "VGF format 9.5.0"),
    ],
)
def test_a_damaged_file_is_refused_by_name(graph, refusal, name, change, said):
    (graph / name).write_bytes(change((graph / name).read_bytes()))
    message = refusal(graph)
    assert message.startswith(name)
    assert said in message
    assert "scratch" not in message


@pytest.mark.parametrize(
    ("uid", "fields", "said"),
    [
        ("in", {"src": "gone.npy"}, "the file gone.npy is missing"),
        ("net", {"src": "gone.vgf"}, "--replace net=FILE"),
        ("in", {"src": "TEMPLATE_PATH_TENSOR_INPUT_0"}, "still the placeholder"),
        ("out", {"dst": "TEMPLATE_PATH_TENSOR_OUTPUT_0"}, "still the placeholder"),
        ("in", {"src": "data\new.npy"}, "backslash read as an escape"),
        ("in", {"src": "a/" * 100 + "x"}, "past the limit"),
        ("out", {"dst": "folder/"}, "names a folder"),
        ("out", {"scr": "input.npy"}, "unknown key 'scr'. Did you mean 'src'?"),
        ("out", {"source": "input.npy"}, "unknown key 'source'. Did you mean 'src'?"),
        ("out", {"Memory-Group": {"id": "g"}}, "Did you mean 'memory_group'?"),
        ("out", {"uid": "in"}, "same uid"),
        ("out", {"uid": "outt"}, "no resource has that uid. Did you mean 'outt'?"),
        ("out", {"shader_access": "WriteOnly"}, "Did you mean 'writeonly'?"),
        ("out", {"dims": [1, "64", 64, 1]}, "without quotes"),
        ("out", {"dims": [1, 32, 32, 1]}, "but 'output_0' of model.vgf is VK_FORMAT_R8_SINT [1, 64, 64, 1]"),
        ("in", {"format": "VK_FORMAT_R8_UINT"}, "but 'input_0' of model.vgf is VK_FORMAT_R8_SINT"),
    ],
)
def test_a_wrong_scenario_is_refused(graph, refusal, uid, fields, said):
    set_fields(graph, uid, **fields)
    message = refusal(graph)
    assert message.startswith("scenario.json")
    assert said in message


@pytest.mark.parametrize(
    "path", ["../x.npy", "a/../../x.npy", "/tmp/x.npy", r"C:\x.npy", r"\\server\x.npy", r"..\x"]
)
@pytest.mark.parametrize(("uid", "key"), [("in", "src"), ("out", "dst")])
def test_the_lab_itself_refuses_paths_that_leave(graph, tmp_path, uid, key, path):
    set_fields(graph, uid, **{key: path})
    files = {name: graph / name for name in ("scenario.json", "model.vgf", "input.npy")}
    with pytest.raises(InputError, match="leaves the workload's folder"):
        prepare(files, "scenario.json", tmp_path / "scratch")
    with pytest.raises(InputError, match="leaves the workload's folder"):
        prepare(
            {"model.vgf": graph / "model.vgf", path: graph / "input.npy"}, "model.vgf", tmp_path / "scratch"
        )


def test_too_many_files_are_refused(graph, tmp_path):
    files = {f"{n}.vgf": graph / "model.vgf" for n in range(limits.MAX_FILES + 1)}
    with pytest.raises(InputError, match="more than 10000 files"):
        prepare(files, "0.vgf", tmp_path / "scratch")


@pytest.mark.parametrize("dst", ["OUTPUT.npy", "output.npy/inner.npy"])
def test_outputs_may_not_overwrite_each_other(graph, refusal, dst):
    add_resources(graph, {"buffer": {"uid": "b", "size": 4, "shader_access": "writeonly", "dst": dst}})
    assert "for two files, or for a file and a folder" in refusal(graph)


def test_an_unbound_port_is_refused(graph, refusal):
    edit_scenario(graph, lambda document, _: document["commands"][0]["dispatch_graph"]["bindings"].pop())
    assert "binds nothing to 'output_0' of model.vgf" in refusal(graph)


def test_every_kind_of_resource_is_shipped_and_collected(graph, ready, refusal):
    np.save(graph / "four.npy", np.zeros(4, np.float32))
    np.save(graph / "pixels.npy", np.zeros((1, 2, 4, 4), np.float16))
    (graph / "in.dds").write_bytes(dds_bytes(np.zeros((2, 4, 4), np.float16), 10))
    (graph / "code.spv").write_bytes(b"\3\2\x23\7" + bytes(16))
    (graph / "new.bin").write_bytes(b"?")
    image = {"dims": [1, 4, 2, 1], "format": "VK_FORMAT_R16G16B16A16_SFLOAT", "shader_access": "readwrite"}
    add_resources(
        graph,
        {"raw_data": {"uid": "raw", "src": "four.npy"}},
        {"graph_constant": {"uid": "c", "src": "four.npy", "dims": [4], "format": "VK_FORMAT_R32_SFLOAT"}},
        {"buffer": {"uid": "b1", "src": "four.npy", "size": 16, "shader_access": "readonly"}},
        {"buffer": {"uid": "b2", "dst": "buffers/b.npy", "size": 16, "shader_access": "writeonly"}},
        {"image": {"uid": "i1", "src": "in.dds", **image}},
        {"image": {"uid": "i2", "src": "pixels.npy", **image}},
        {"image": {"uid": "i3", "dst": "out.dds", **image}},
        {"shader": {"uid": "s", "src": "code.spv", "type": "SPIR-V"}},
        {"memory_barrier": {"uid": "m", "src_access": "graph_write", "dst_access": "graph_read"}},
        {"volume": {"uid": "v", "src": "new.bin"}},
    )
    info = ready(graph).info
    assert set(info.shipped) > {"four.npy", "pixels.npy", "in.dds", "code.spv", "new.bin"}
    assert info.outputs == ["output.npy", "buffers/b.npy", "out.dds"]
    set_fields(graph, "i1", dims=[1, 2, 4, 1])
    assert "in.dds is 4×2 pixels" in refusal(graph)
    set_fields(graph, "b1", size=4)
    assert "four.npy holds 16 bytes" in refusal(graph)


def test_unknown_commands_and_keys_pass_through(graph, ready, refusal):
    command = {"dispatch_future": {"anything_ref": [1, 2.0]}}
    edit_scenario(graph, lambda document, _: document["commands"].append(command))
    set_fields(graph, "in", comment="mine", layout_hint=3)
    workload = ready(graph)
    assert scenario_of(workload)["commands"][1] == command
    assert resources_of(scenario_of(workload))["in"]["layout_hint"] == 3
    assert (workload.info.graph_dispatches, workload.info.pipelines) == (1, None)
    edit_scenario(graph, lambda document, _: document["commands"].append({"dispatch_grpah": {}}))
    assert "Did you mean 'dispatch_graph'?" in refusal(graph)


def test_graph_segments_are_counted(graph, sharpen, ready, refusal):
    edit_scenario(sharpen, lambda document, _: document["commands"].pop(1))
    assert ready(sharpen).info.graph_dispatches == 0

    def two_segments_twice(document, resources):
        del resources["in"]["src"]
        resources["in"]["dims"] = resources["out"]["dims"] = [1, 8, 8, 4]
        document["commands"][0]["dispatch_graph"]["bindings"][1]["id"] = 3
        document["commands"] *= 2

    shutil.rmtree(graph / "expected")
    shutil.copy(VGFS / "two-segments.vgf", graph / "model.vgf")
    edit_scenario(graph, two_segments_twice)
    assert "shader_substitutions" in refusal(graph)
    assert "cannot run alone" in refusal(graph / "model.vgf")
    shutil.copy(VGFS / "copy.comp", graph)
    add_resources(graph, {"shader": {"uid": "copy", "src": "copy.comp", "type": "GLSL"}})
    set_fields(graph, "net", shader_substitutions=[{"shader_ref": "copy", "target": "graph_partition_1"}])
    info = ready(graph).info
    assert (info.graph_dispatches, info.pipelines, info.vgfs) == (4, 4, ["model.vgf", "model.vgf"])
    assert info.notes == ["These inputs have no 'src', so they are all zeros: in."]


def test_a_bare_vgf_gets_seeded_inputs(ready):
    workload = ready(VGFS / "mixed.vgf")
    arrays = [np.load(workload.files[f"input_{n}.npy"]) for n in range(3)]
    assert [(one.dtype.name, one.shape) for one in arrays] == [
        ("float32", (2, 3)),
        ("bool", (3,)),
        ("float32", ()),
    ]
    assert len(np.unique(arrays[0])) == 6
    assert hashes(ready(VGFS / "mixed.vgf")) == hashes(workload)
    assert workload.info.outputs == ["output_0.npy", "output_1.npy", "output_2.npy"]
    assert "seeded random" in workload.info.notes[0]


@pytest.mark.parametrize(
    "shape", ["1,16,24,1", "1x16x24x1", "input_0=[1, 16, 24, 1]", "input_0_ref=1 16 24 1"]
)
def test_a_dynamic_input_takes_a_shape(ready, shape):
    workload = ready(VGFS / "dynamic.vgf", shapes=[shape])
    assert workload.info.input_shapes == {"input_0_ref": [1, 16, 24, 1]}
    assert np.load(workload.files["input_0.npy"]).shape == (1, 16, 24, 1)
    assert resources_of(scenario_of(workload))["output_0_ref"]["dims"] == [1, "?", "?", 1]


@pytest.mark.parametrize(
    ("name", "shapes", "said"),
    [
        ("dynamic", [], "`--shape input_0_ref=1,64,64,1`"),
        ("dynamic", ["1,16,16,3"], "does not fit"),
        ("dynamic", ["1,0,16,1"], "positive whole numbers"),
        ("dynamic", ["imput_0_ref=1,8,8,1"], "Did you mean 'input_0_ref'?"),
        ("dynamic", ["1,8,8,1", "1,9,9,1"], "two shapes"),
        ("dynamic", ["1,1000000,1000000,1"], "past the limit"),
        ("heavier", ["1,8,8,1"], "does not fit"),
        ("mixed", ["2,3"], "say which one"),
    ],
)
def test_a_wrong_shape_is_refused(refusal, name, shapes, said):
    assert said in refusal(VGFS / f"{name}.vgf", shapes=shapes)


def test_a_dynamic_graph_in_a_scenario(graph, ready, refusal, tmp_path):
    shutil.copy(VGFS / "dynamic.vgf", graph / "model.vgf")
    assert """Write its 'dims' as [1, "?", "?", 1]""" in refusal(graph)
    set_fields(graph, "out", dims=[1, "?", "?", 1])
    assert hashes(ready(graph, shapes=["1,64,64,1"])) == hashes(ready(graph))
    assert "expected/output.npy" not in ready(graph, shapes=["1,8,8,1"]).files
    np.save(tmp_path / "small.npy", np.ones((1, 5, 7, 1), np.int8))
    inputs = {"": named(tmp_path / "small.npy")}
    assert ready(graph, inputs=inputs).info.input_shapes == {"in": [1, 5, 7, 1]}
    assert "small.npy is int8 [1, 5, 7, 1]" in refusal(graph, inputs=inputs, shapes=["1,8,8,1"])


@pytest.mark.parametrize("option", ["inputs", "replace"])
def test_another_input_drops_the_expected_outputs(graph, ready, tmp_path, option):
    assert hashes(ready(graph, **{option: {"in": named(graph / "input.npy")}})) == hashes(ready(graph))
    np.save(tmp_path / "ones.npy", np.ones((1, 64, 64, 1), np.int8))
    workload = ready(graph, **{option: {"in": named(tmp_path / "ones.npy")}})
    assert set(workload.files) == {"scenario.json", "model.vgf", "ones.npy"}
    assert "expected outputs were dropped" in workload.info.notes[0]


def test_an_option_fills_a_placeholder(graph, ready):
    set_fields(graph, "in", src="TEMPLATE_PATH_TENSOR_INPUT_0")
    assert "input.npy" in ready(graph, inputs={"": named(graph / "input.npy")}).info.shipped


def test_another_graph_is_held_to_the_same_outputs(graph, ready, refusal):
    (graph / "export.json").write_text(
        '{"model": "net.py", "precision": "int8", "inputs": [], "outputs": []}'
    )
    assert "export.json" in ready(graph).files
    workload = ready(graph, replace={"net": NamedFile("C:\\models\\input.npy", VGFS / "heavier.vgf")})
    assert set(workload.files) == {"scenario.json", "input.npy", "input-2.npy", "expected/output.npy"}
    assert workload.files[workload.info.vgfs[0]] == VGFS / "heavier.vgf"
    assert "of mixed.vgf" in refusal(graph, replace={"net": named(VGFS / "mixed.vgf")})
    assert "Did you mean 'net'?" in refusal(graph, replace={"nett": named(VGFS / "heavier.vgf")})


def test_a_misnamed_expected_file_is_refused(graph, refusal):
    (graph / "expected/output.npy").rename(graph / "expected/output_0.npy")
    assert "expected/output_0.npy is not named after any output" in refusal(graph)


def test_a_name_is_the_same_whichever_way_its_accents_are_stored(graph, ready):
    (graph / "workload.toml").write_text('name = "cafe\u0301 \U0001f469\u200d\U0001f527"', "utf-8")
    assert ready(graph).info.name == "caf\u00e9 \U0001f469\u200d\U0001f527"


def test_settings_are_read(graph, ready):
    (graph / "workload.toml").write_text(
        'name = "n"\ncapture = "5-9"\n[tolerance]\nmax_error = 1\n[tolerance."Output.npy"]\nmin_psnr_db = 40\n'
        "[defaults]\nwarmup = 0\nstatistics_mode = 0\ntimeout = '2m'\n"
    )
    info = ready(graph).info
    assert (info.name, info.capture, info.tolerance.max_error) == ("n", (5, 9), 1)
    assert info.output_tolerances["output.npy"].min_psnr_db == 40
    assert info.defaults.model_dump() == {
        "launches": None,
        "repeat": None,
        "warmup": 0,
        "timeout": 120,
        "statistics_mode": 0,
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[tolerances]", "Did you mean 'tolerance'?"),
        ("[tolerance]\nmax_eror = 1", "'tolerance.max_eror'. Did you mean 'max_error'?"),
        (
            "[tolerance.'output.npy']\nmin_psnr = 1",
            "'tolerance.output.npy.min_psnr'. Did you mean 'min_psnr_db'?",
        ),
        ("[tolerance.output.npy]\nmax_error = 1", '[tolerance."output.npy"]'),
        ("[tolerance.'ouput.npy']\nmax_error = 1", "Did you mean 'output.npy'?"),
        ("[tolerance]\nmax_error = nan", "finite"),
        ("capture = '9-5'", "rising range"),
        ("[defaults]\nlaunches = 1000000", "less than or equal to 1000"),
        ("[defaults]\nrepeat = true", "valid integer"),
        ("[defaults]\nrepeat = '5'", "Remove the quotes"),
        ("[defaults]\ntimeout = '25h'", "less than or equal to 86400"),
        ("max_error = 3", "It belongs under [tolerance]."),
        ("[tolerance]\nmax_error = 1\ncapture = 3", "move it above the first [table]"),
    ],
)
def test_wrong_settings_are_refused(graph, refusal, text, said):
    (graph / "workload.toml").write_text(text)
    message = refusal(graph)
    assert message.startswith("workload.toml")
    assert said in message


@pytest.mark.parametrize(("name", "shape"), [("tiny", [1, 32, 32, 3]), ("nss", [1, 64, 64, 12])])
def test_workloads_made_by_others(request, ready, name, shape):
    folder = (request.getfixturevalue("data") if name == "nss" else DATA) / name
    workload = ready(folder)
    assert workload.info.input_shapes == {"input_0_ref": shape}
    assert all(f"expected/{dst}" in workload.files for dst in workload.info.outputs)
    bare = ready(folder / workload.info.vgfs[0], shapes=[",".join(map(str, shape))])
    assert (
        scenario_of(bare)["commands"][0]["dispatch_graph"]["bindings"]
        == (scenario_of(workload)["commands"][0]["dispatch_graph"]["bindings"])
    )
