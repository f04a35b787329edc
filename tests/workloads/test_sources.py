import shutil

import pytest

from nxlab import limits
from nxlab.errors import InputError
from nxlab.workloads.dataset_sources import gather_dataset
from nxlab.workloads.sources import gather, kind_of
from support.workloads import edit_scenario, set_fields

GRAPH_FILES = {"scenario.json", "model.vgf", "input.npy", "expected/output.npy"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_what_the_scenario_needs_is_gathered(graph):
    strays = [
        ".env",
        ".git/config",
        ".DS_Store",
        "notes.txt",
        "old.vgf",
        "expected/._output.npy",
        "venv/pyvenv.cfg",
    ]
    write(graph, dict.fromkeys([*strays, "workload.toml", "export.json"], ""))
    source = gather(graph)
    assert (source.kind, source.entry, source.name) == ("scenario", "scenario.json", "graph")
    assert set(source.files) == GRAPH_FILES | {"workload.toml", "export.json"}


def test_shader_includes_are_gathered(sharpen):
    write(sharpen, {"shaders/include/unused.glsl": ""})
    assert {key for key in gather(sharpen).files if key.startswith("shaders")} == {
        "shaders/to_luma.comp",
        "shaders/add_detail.comp",
        "shaders/include/pixels.glsl",
    }


def test_a_scenario_may_have_any_name(graph):
    (graph / "scenario.json").rename(graph / "my net, v2.JSON")
    for path in (graph, graph / "my net, v2.JSON"):
        assert gather(path).entry == "my net, v2.JSON"
    shutil.copy(graph / "my net, v2.JSON", graph / "other.json")
    with pytest.raises(InputError, match=r"Name the file to run: my net, v2\.JSON, other\.json"):
        gather(graph)


def test_a_bare_vgf_travels_alone(graph):
    source = gather(graph / "model.vgf")
    assert (source.kind, source.name, list(source.files)) == ("vgf", "model", ["model.vgf"])


def test_a_model_takes_its_modules_and_data(tmp_path):
    code = (
        "import importlib, torch\nimport layers\nfrom blocks.conv import Conv\n"
        "def build():\n    importlib.import_module('late')\n"
        "    return load(HERE / 'checkpoints'), open('shape.yaml'),\\\n"
        "        f'{HERE}/sample{1}.png', '.env', '../up.pt', 'env'\n"
    )
    wanted = {"net.py": code, "layers.py": "import helper", "helper.py": "", "late.py": "", "weights.pt": ""}
    wanted |= dict.fromkeys(["blocks/conv.py", "checkpoints/a/best.bin", "shape.yaml", "sample1.png"], "")
    strays = [
        "train.py",
        "secrets.json",
        ".env",
        ".git/x.py",
        "blocks/__pycache__/c.py",
        "other/big.pt",
        "../up.pt",
    ]
    write(tmp_path / "project", wanted | dict.fromkeys([*strays, "env/pyvenv.cfg", "env/lib/x.py"], ""))
    source = gather(tmp_path / "project/net.py")
    assert (source.kind, source.name, set(source.files)) == ("model", "net", set(wanted))


@pytest.mark.parametrize("name", ["net.pt2", "net.tflite", "net.tosa", "net.vgf", "weights.pt"])
def test_a_git_lfs_pointer_is_named_as_one(tmp_path, name):
    write(
        tmp_path,
        {"net.py": "load(name)", name: "version https://git-lfs.github.com/spec/v1\noid sha256:00\n"},
    )
    with pytest.raises(InputError, match=f"{name} is a Git LFS pointer"):
        gather(tmp_path / ("net.py" if name == "weights.pt" else name))


@pytest.mark.parametrize("name", ["input.npy", "expected", "scenario.json"])
def test_a_link_that_leaves_the_folder_is_refused(graph, name):
    (graph / name).symlink_to((graph / name).rename(graph.parent / name))
    with pytest.raises(InputError, match=f"{name} is a link that leaves"):
        gather(graph)


def test_links_inside_the_folder_and_to_it_are_followed(graph):
    (graph / "input.npy").symlink_to((graph / "input.npy").rename(graph / "real.npy"))
    (graph / "expected/loop").symlink_to(graph / "expected")
    (graph / "expected/output.npy").unlink()
    (graph.parent / "link").symlink_to(graph)
    assert set(gather(graph.parent / "link").files) == GRAPH_FILES - {"expected/output.npy"}


@pytest.mark.parametrize("src", [".env", "innocent.npy"])
def test_a_hidden_file_is_never_uploaded(graph, src):
    write(graph, {".env": "TOKEN=1"})
    (graph / "innocent.npy").symlink_to(graph / ".env")
    set_fields(graph, "in", src=src)
    with pytest.raises(InputError, match="hidden files are never uploaded"):
        gather(graph)


def test_wrong_paths_get_advice(graph, tmp_path):
    with pytest.raises(InputError, match=r"does not exist\. Did you mean 'model\.vgf'"):
        gather(graph / "modle.vgf")
    with pytest.raises(InputError, match="does not exist"):
        gather(graph / "model.vgf" / "x" / "y")
    with pytest.raises(InputError, match=r"holds no scenario\.json"):
        gather(tmp_path)
    with pytest.raises(InputError, match=r"build\(\) loads them"):
        kind_of("weights.pth")
    assert [kind_of(name) for name in ("a.JSON", "a.Vgf", "a.tflite")] == ["scenario", "vgf", "model"]


def test_a_file_past_the_limit_is_refused_before_any_upload(graph):
    with (graph / "input.npy").open("wb") as stream:
        stream.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"input\.npy is .* limit for one file is 8 GiB"):
        gather(graph)


@pytest.mark.parametrize(
    ("name", "size", "said"),
    [
        *(
            (f"net{ending}", 1 << 40, "limit for one file is 8 GiB")
            for ending in (".onnx", ".py", ".json", ".npz")
        ),
        ("net.onnx", 3 * limits.GIB, "save_as_external_data"),
    ],
)
def test_an_oversized_file_is_refused_unread(tmp_path, name, size, said):
    """A terabyte could not be read before the test timed out."""
    with (tmp_path / name).open("wb") as stream:
        stream.truncate(size)
    with pytest.raises(InputError, match=said):
        (gather_dataset if name.endswith(".npz") else gather)(tmp_path / name)


def test_too_many_resources_are_refused(graph):
    edit_scenario(graph, lambda document, _: document["resources"].extend([{}] * 100_000))
    with pytest.raises(InputError, match="more than 50000 resources"):
        gather(graph)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_models_imports_are_found_in_any_encoding(tmp_path, encoding):
    write(tmp_path, {"layers.py": "", "train.py": ""})
    (tmp_path / "net.py").write_text(f"# coding: {encoding}\nimport layers  # café\n", encoding)
    assert set(gather(tmp_path / "net.py").files) == {"net.py", "layers.py"}
