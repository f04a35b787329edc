"""What is uploaded with a model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.errors import InputError
from nxlab.workloads import requirements
from nxlab.workloads.sources import gather

TOKEN = "hf_" + "a" * 34
REPOSITORY = [
    *(
        "pyproject.toml",
        "train.py",
        "data/a.png",
        "runs/best.pt",
        "runs/last.pt",
        "configs/a.json",
        "configs/b.json",
    ),
    *(
        f"src/upsc/{name}.py"
        for name in ("__init__", "net", "blocks", "losses", "zoo/__init__", "zoo/a", "zoo/b")
    ),
    *(f"tools/{name}" for name in ("a.json", "b.json", "old.pt", "secrets.json", "frames/0.png", "other.py")),
]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def taken(folder, code, entry="tools/nx.py", params=None, **more):
    """Besides the entry, by path in the repository."""
    write(
        folder,
        dict.fromkeys(REPOSITORY, "") | {"src/upsc/net.py": "from .blocks import B", entry: code} | more,
    )
    files = gather(folder / entry, params).files
    return {path.relative_to(folder).as_posix() for path in files.values()} - {entry}


NET = {"src/upsc/__init__.py", "src/upsc/net.py", "src/upsc/blocks.py"}
ZOO = {"src/upsc/__init__.py", "src/upsc/zoo/__init__.py", "src/upsc/zoo/a.py"}


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("from upsc.net import Net", NET),
        ("from upsc import net", NET),
        ("import src.upsc.net", NET),
        ("import upsc.zoo.a", ZOO),
        ("import_module(f'upsc.zoo.{name}')", ZOO | {"src/upsc/zoo/b.py"}),
        ("import train, other", {"train.py", "tools/other.py"}),
        ("torch.load('runs/best.pt')", {"runs/best.pt"}),
        ("torch.load('../runs/best.pt')", {"runs/best.pt"}),
        ("torch.load(Path(__file__).parents[1] / 'runs' / 'best.pt')", {"runs/best.pt"}),
        ("RUNS = ROOT / 'runs'\ntorch.load(os.path.join(RUNS, 'best.pt'))", {"runs/best.pt"}),
        ("torch.load(find())", {"tools/old.pt"}),
        ("def build(name='a'): open(f'{name}.json')", {"tools/a.json"}),
        ("def build(name='a'): open('configs/%s.json' % name)", {"configs/a.json"}),
        ("open(f'{pick()}.json')", {"tools/a.json", "tools/b.json"}),
        ("(ROOT / 'data').glob('*.png')", {"data/a.png"}),
        ("os.listdir('frames')", {"tools/frames/0.png"}),
        ("print(open('a.json').read())", {"tools/a.json"}),
        ("print(f'{name}.json')", set()),
        ("label = f'{name}.json'\nlog.info(label)", set()),
        ("raise ValueError(f'{name}.json')", set()),
        ("open(f'{name}.json', 'w')", set()),
        ("torch.save(net, 'old.pt')", set()),
        ("batch['frames'], {'frames': 1}, 'data', 'runs'", set()),
        ("if __name__ == '__main__':\n    import train", set()),
        ("open('secrets.json')", set()),
    ],
)
def test_only_what_the_code_reads_is_taken(tmp_path, code, wanted):
    assert taken(tmp_path, code) == wanted


def test_params_and_settings_files_name_files_too(tmp_path):
    assert taken(tmp_path, "open(f'{x}.json')", params={"x": "b", "w": "runs/last.pt"}) == {
        "tools/b.json",
        "runs/last.pt",
    }
    assert taken(tmp_path, "open('a.json')", **{"tools/a.json": '{"from": "runs/best.pt"}'}) == {
        "tools/a.json",
        "runs/best.pt",
    }


def test_a_model_that_needs_only_its_own_folder_keeps_its_names(tmp_path):
    taken(tmp_path, "import other")
    assert list(gather(tmp_path / "tools/nx.py").files) == ["nx.py", "other.py"]


def test_relative_imports_bring_their_package_without_any_repository(tmp_path):
    write(tmp_path, {"pkg/sub/net.py": "from ..common import x", "pkg/common.py": "", "pkg/unused.py": ""})
    source = gather(tmp_path / "pkg/sub/net.py:tiny")
    assert (source.function, source.name) == ("tiny", "net-tiny")
    assert list(source.files) == ["pkg/sub/net.py", "pkg/common.py"]


def test_a_home_folder_is_no_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, {".git/HEAD": "", "notes.txt": "", "work/net.py": "open('notes.txt')"})
    assert list(gather(tmp_path / "work/net.py").files) == ["net.py"]


def test_secrets_are_left_out_and_named(tmp_path):
    files = {"hub.json": f'\n"{TOKEN}"', "deploy.pem": "", "keys.py": f"KEY = '{TOKEN}'", "tokens.txt": ""}
    write(tmp_path, files | {"net.py": f"import keys\nnames = {list(files)}"})
    source = gather(tmp_path / "net.py")
    assert list(source.files) == ["net.py", "tokens.txt"]
    assert source.left_out == {
        "deploy.pem": "its name suggests a secret",
        "hub.json": "line 2 holds a key or a token",
        "keys.py": "line 1 holds a key or a token",
    }
    with pytest.raises(InputError, match=r"keys\.py, line 1, holds a key") as caught:
        gather(tmp_path / "keys.py")
    assert TOKEN not in caught.value.message


@given(st.text(max_size=30))
def test_no_string_reaches_outside_the_repository(tmp_path_factory, text):
    top = tmp_path_factory.getbasetemp() / "outside"
    write(
        top,
        {
            "a.json": "",
            "repo/setup.py": "",
            "repo/m/net.py": f"load({text!r}, {'../../' + text!r}, '../../*.json')",
        },
    )
    assert all(path.is_relative_to(top / "repo") for path in gather(top / "repo/m/net.py").files.values())


def test_a_requirements_file_is_read_as_pip_reads_it(tmp_path):
    text = "# mine\n-e .\n--extra-index-url https://example.org\n-r more.txt\ntimm[x] >= 1, <2  # why\n"
    more = "einops==0.8.0 \\\n  --hash=sha256:00\nold; python_version < '3.9'\n-r requirements.txt\n"
    write(tmp_path, {"requirements.txt": text, "more.txt": more})
    assert requirements.read(tmp_path / "requirements.txt") == [
        "timm[x] >= 1, <2",
        "einops==0.8.0",
        "old; python_version < '3.9'",
    ]


@pytest.mark.parametrize(
    "line", ["git+https://me:pw@example.org/x", "-e ../other", "x.tar.gz", "--no-binary x"]
)
def test_a_requirement_that_is_not_a_named_package_is_refused(tmp_path, line):
    write(tmp_path, {"requirements.txt": f"timm\n{line}\n"})
    with pytest.raises(InputError, match=r"requirements\.txt, line 2, is not a package"):
        requirements.read(tmp_path / "requirements.txt")


def test_too_many_requirements_are_refused(tmp_path):
    write(tmp_path, {"r.txt": "".join(f"p{n}\n" for n in range(requirements.MAX_REQUIREMENTS + 1))})
    with pytest.raises(InputError, match="over 500 packages"):
        requirements.read(tmp_path / "r.txt")
