"""What is uploaded with a model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.errors import InputError
from nxlab.workloads import requirements
from nxlab.workloads.sources import gather, listed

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
FRAMES = {"tools/frames/0.png"}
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
        ("build(task='frames')", set()),
        ("def build(task='frames'): return heads[task]", set()),
        ("Net(task='frames'); NAME = 'frames'; Net(NAME)", set()),
        ("for split in ('frames', 'x'): use(split)", set()),
        ("ImageFolder('frames')", FRAMES),
        ("Clips(root='frames')", FRAMES),
        ("def build(data_dir='frames'): return Net(data_dir)", FRAMES),
        ("def build(task='frames'): return os.listdir(HERE / task)", FRAMES),
        ("def build(task='frames'): return read(f'{task}/{n}')", FRAMES),
        ("for split in ('frames', 'x'): os.scandir(split)", FRAMES),
        ("WHERE = 'frames'\nos.walk(WHERE)", FRAMES),
        ("Net.from_pretrained('frames')", FRAMES | {"tools/old.pt"}),
        ("use('frames/')", FRAMES),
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


def test_a_parameter_is_a_path_only_by_its_name_or_use(tmp_path):
    assert taken(tmp_path, "def build(task): pass", params={"task": "frames"}) == set()
    assert taken(tmp_path, "def build(task): os.listdir(task)", params={"task": "frames"}) == FRAMES
    assert taken(tmp_path, "def build(**more): pass", params={"param.clip_dir": ["frames"]}) == FRAMES


def test_what_is_sent_is_named(tmp_path):
    write(tmp_path, {f"frames/{n}.png": "12" for n in range(5)} | {"a.json": "{}", "lib/x.py": ""})
    write(tmp_path, {"net.py": "import lib.x; open('a.json'); os.listdir('frames')"})
    said = listed(gather(tmp_path / "net.py").files)
    assert said == "net.py, a.json, 5 files in frames/, lib/x.py (62 bytes)"


def test_a_file_with_a_secrets_name_is_left_out_and_named(tmp_path):
    write(tmp_path, {"deploy.pem": "", "tokens.txt": "", "net.py": "names = ['deploy.pem', 'tokens.txt']"})
    source = gather(tmp_path / "net.py")
    assert list(source.files) == ["net.py", "tokens.txt"]
    assert source.left_out == {"deploy.pem": "its name suggests a secret"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("config.json", '{"width": 8,\n"db_password": "hunter2"}', "line 2, .* key 'db_password'"),
        ("config.json", '{"db": {"Password":\r\n "hunter2"}}', "key 'Password'"),
        ("config.json", '{"db_password": 123456}', "key 'db_password'"),
        (
            "config.json",
            '{"url": "postgres://bob:hunter2@db/x"}',
            "a URL with a password under the key 'url'",
        ),
        ("config.json", '["redis://:hunter2@cache"]', "a URL with a password"),
        ("config.json", r'{"url": "mysql:\/\/bob:hunter2@db\/x"}', "a URL with a password"),
        ("config.json", '{"dsn": "Server=db;Pwd=hunter2;"}', "key 'Pwd'"),
        ("config.json", '{"from": "https://example.org/w?api_key=hunter2"}', "key 'api_key'"),
        ("config.json", '{"headers": {"Authorization": "Bearer hunter2"}}', "key 'Authorization'"),
        ("config.json", '{"clientSecret": "hunter2"}', "key 'clientSecret'"),
        ("config.json", '{"auth_token": "hunter2"}', "key 'auth_token'"),
        ("config.json", '{"token": "0hunter2a9f8e7d6c5b4"}', "key 'token'"),
        ("config.json", f'\n"{TOKEN}"', "line 2, holds a key or a token"),
        ("config.yaml", "password: hunter2", "key 'password'"),
        ("config.yaml", "db:\n  - aws_secret_access_key: hunter2  # mine", "key 'aws_secret_access_key'"),
        ("config.yaml", "db: {user: bob, db_pass: hunter2}", "key 'db_pass'"),
        ("config.ini", "[db]\npasswd = hunter2", "key 'passwd'"),
        ("config.toml", "wandb-api-key = 'hunter2'", "key 'wandb-api-key'"),
        ("config.xml", "<db><password>hunter2</password></db>", "key 'password'"),
        ("net.py", "connect(user='bob', password='hunter2')", "key 'password'"),
        ("net.py", "API_KEY: str = 'hunter2'", "key 'API_KEY'"),
        ("net.py", "os.environ['HF_TOKEN'] = 'hunter2'", "key 'HF_TOKEN'"),
        ("config.json", '{"password_prod": "hunter2"}', "key 'password_prod'"),
        ("config.json", '{"dbPasswordEurope": "swordfish"}', "key 'dbPasswordEurope'"),
        ("config.json", '{"API_KEY_2": "hunter2"}', "key 'API_KEY_2'"),
        ("config.json", '{"passwords": [\n "",\n "hunter2"\n]}', "key 'passwords'"),
        ("config.json", '{"pass": "hunter2"}', "key 'pass'"),
        ("config.json", '{"user": "bob", "pass": "swordfish"}', "key 'pass'"),
        ("config.json", '{"password": "[hunter2]"}', "key 'password'"),
        ("config.json", '{"password": "(hunter2"}', "key 'password'"),
        ("config.json", '{"password": "!hunter2"}', "key 'password'"),
        ("config.json", '{"password": "MY_PASS"}', "key 'password'"),
        ("config.json", '["mysql://bob:MY_PASS@db"]', "a URL with a password"),
        ("config.yaml", "passwords: [hunter2, other]", "key 'passwords'"),
        ("config.yaml", "api_keys:\n  - ${KEY}\n  - hunter2\n", "key 'api_keys'"),
        ("config.yaml", "user: bob\npassword: 1234\n", "key 'password'"),
        ("config.yaml", "secret-staging: hunter2", "key 'secret-staging'"),
        ("config.ini", "password = [hunter2", "key 'password'"),
        ("config.ini", "password = [a]hunter2", "key 'password'"),
        ("net.py", "PASSWORDS = ('hunter2',)", "key 'PASSWORDS'"),
        ("net.py", "MY_PASS = 'hunter2'", "key 'MY_PASS'"),
    ],
)
def test_a_credential_is_refused_by_its_file_and_key(tmp_path, name, text, said, encoding):
    write(tmp_path, {"net.py": f"open({name!r})"})
    (tmp_path / name).write_text(text, encoding)
    with pytest.raises(InputError, match=f"{name}, .*{said}") as caught:
        gather(tmp_path / "net.py")
    assert "hunter2" not in caught.value.message and TOKEN not in caught.value.message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "config.json",
            '{"bos_token": "<s>", "unk_token": "[UNK]", "eos_token": "<|reserved_special_token_250|>"}',
        ),
        (
            "config.json",
            '{"pad_token": "endoftext", "bos_token_id": 1, "use_auth_token": true, "key": "image"}',
        ),
        ("config.json", '{"password": 20831, "_password": 7, "secret": 3595, "token": 19204, "api_key": 5}'),
        (
            "config.json",
            '{"password": "", "api_key": null, "secret": "${SECRET}", "auth_token": "<your token>"}',
        ),
        ("config.json", '{"forward_pass": "fused", "model_key": "params_ema", "secret_size": "large"}'),
        (
            "config.json",
            '{"a": "https://example.org:8080/x@y", "b": "ssh://git@example.org", "c": "s3://u:${P}@h"}',
        ),
        (
            "config.yaml",
            "password: null\napi_key: ${oc.env:KEY}\nsecret:\n  size: 3\npwd: /home/me/x\ncls_token: true",
        ),
        (
            "config.json",
            '{"pad_token": "[PAD]", "additional_special_tokens": ["[MASK]", "abcdefghijklmnop12"]}',
        ),
        (
            "config.json",
            '{"pass": 3413, "passwords": 120831, "user": 5, "password_1": 9, "secrets": [0.5, 2]}',
        ),
        ("config.json", '{"render_pass": "gbuffer2", "pass": "final", "passes": ["conv1"], "bypass": "a1"}'),
        ("config.json", '{"password_env": "DB_PASSWORD", "secret_loss": "l2", "secretary": "a1"}'),
        ("config.json", '{"password": "[REDACTED]", "passwords": [], "api_keys": ["${KEY}"]}'),
        (
            "config.yaml",
            "host: a\npasses: 2\npass: 1\nrender_pass: main\npassword_attempts: 3\nsecret: {size: 3}",
        ),
        ("config.yaml", "secrets:\n  - name: a\npassword: !vault x\npassword_file: db.conf\nkeys: [a1, b2]"),
        ("vocab.yml", "the: 0\npass: 1\npassword: 2\npasswords: 3\nsecret: 4\n"),
        ("net.py", "class A: pass\nprint('pass:', n1, 'of')  # second pass: 'conv1'\nPASS = '\\033[92m'"),
        ("net.py", "api_keys = [os.environ['A']]\npassword = (a or 'b')\nif passwords:\n    'Says so.'"),
        ("w.safetensors", " " * 5000 + "\1://a:b@c"),
        ("merges.txt", "pass word\npassword =\n_ token\nthe secret: nobody knows"),
        (
            "net.py",
            "password = os.environ['PASSWORD']\nif key == 'password': x = 'y'\nf(api_key=key, token=token)",
        ),
        (
            "net.py",
            "url = f'db://{user}:{password}@{host}'\nself.cls_token = nn.Parameter(x)\nAPI_KEY = 'MY_API_KEY'",
        ),
    ],
)
def test_settings_that_hold_no_credential_are_sent(tmp_path, name, text):
    write(tmp_path, {"net.py": f"open({name!r})"} | {name: text})
    assert name in gather(tmp_path / "net.py").files


def test_a_credential_is_found_at_the_end_of_a_large_vocabulary(tmp_path):
    words = "".join(f'"token{n}": {n},\n' for n in range(150_000))
    write(tmp_path, {"net.py": "open('vocab.json')", "vocab.json": f'{{{words}"password": "hunter2"}}'})
    with pytest.raises(InputError, match="line 150001"):
        gather(tmp_path / "net.py")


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
    text = "# mine\n-e .\n--extra-index-url https://example.org\n-r more.txt\ntimm[x] >= 1, <2  # why\nonnx (>=1.0)\n"
    more = "einops==0.8.0 \\\n  --hash=sha256:00\nold; python_version < '3.9'\n-r requirements.txt\n"
    write(tmp_path, {"requirements.txt": text, "more.txt": more})
    assert requirements.read(tmp_path / "requirements.txt") == [
        "timm[x] >= 1, <2",
        "onnx (>=1.0)",
        "einops==0.8.0",
        "old; python_version < '3.9'",
    ]


@pytest.mark.parametrize(
    "line",
    [
        *(
            "git+https://me:pw@example.org/x",
            "-e ../other",
            "x.tar.gz",
            "--no-binary x",
            "x @ https://example.org/x",
        ),
        *("timm=1.0", "timm>=", "timm==1.0 einops", "timm>=1.*", "timm; os_name = 'posix'", "x===1 --pre"),
    ],
)
def test_a_requirement_that_is_not_a_named_package_is_refused(tmp_path, line):
    write(tmp_path, {"requirements.txt": f"timm\n{line}\n"})
    with pytest.raises(InputError, match=r"requirements\.txt, line 2, is not a package"):
        requirements.read(tmp_path / "requirements.txt")


def test_too_many_requirements_are_refused(tmp_path):
    write(tmp_path, {"r.txt": "".join(f"p{n}\n" for n in range(requirements.MAX_REQUIREMENTS + 1))})
    with pytest.raises(InputError, match="over 500 packages"):
        requirements.read(tmp_path / "r.txt")
