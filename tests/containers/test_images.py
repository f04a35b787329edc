import base64
import datetime
import hashlib
import io
import os
import re
import shutil
import ssl
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from nxlab.containers import engine
from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.errors import CancelledError, InputError, LabError
from nxlab.home import bundled
from support.http import serving
from support.images import built, lab_images

PASSWORD = "correct-horse-battery"
LOGIN = "Basic " + base64.b64encode(f"builder:{PASSWORD}".encode()).decode()


def private_authority(folder):
    """A server's TLS context, and the bundle that trusts it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context, folder / "ca.pem"


def wheel():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(
            "inhouse-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: inhouse\nVersion: 1.0"
        )
        archive.writestr("inhouse-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("inhouse-1.0.dist-info/RECORD", "")
    return content.getvalue()


def test_a_tag_follows_the_inputs_and_nothing_else(tmp_path):
    folders = {
        name: shutil.copytree(bundled("images") / name, tmp_path / name) for name in ("base", "analysis")
    }

    def tag(**settings):
        return Images(BuildSettings(**settings), tmp_path, folders).tag("analysis")

    first = tag()
    assert first == lab_images().tag("analysis")
    os.utime(tmp_path / "analysis/conda.lock", (1, 1))
    (tmp_path / "analysis/conda.lock").chmod(0o600)
    (tmp_path / "analysis/__pycache__").mkdir(exist_ok=True)
    (tmp_path / "analysis/__pycache__/x.pyc").write_text("x")
    (tmp_path / "analysis/image.toml").write_text('description = "reworded"')
    assert tag(https_proxy="http://proxy.invalid", ca_bundle=tmp_path / "ca.pem") == first

    seen = {first}
    for change in (
        lambda: (tmp_path / "analysis/conda.lock").write_text("other"),
        lambda: (tmp_path / "analysis/conda.lock").chmod(0o700),
        lambda: (tmp_path / "analysis/conda.lock").rename(tmp_path / "analysis/conda.lock2"),
        lambda: (tmp_path / "base/Dockerfile").write_text("FROM scratch"),
    ):
        change()
        assert tag() not in seen
        seen.add(tag())


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ('parent = "mine"', "its own ancestor"),
        ('parent = "bsae"', "no image 'bsae'. The images are: analysis, base"),
        ('parnet = "base"', "image.toml is not valid: parnet"),
        ("parent =", "Cannot read .*image.toml"),
    ],
)
def test_a_bad_image_folder_is_explained(tmp_path, manifest, message):
    (tmp_path / "Dockerfile").touch()
    (tmp_path / "image.toml").write_text(manifest)
    with pytest.raises(InputError, match=message):
        Images(BuildSettings(), tmp_path, {"mine": tmp_path}).tag("mine")


def test_with_no_engine_images_are_listed_and_a_build_gives_the_cure(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    images = Images(BuildSettings(), tmp_path)
    base = next(image for image in images.describe() if image["name"] == "base")
    assert (base["built"], base["size_bytes"], base["pins"]) == (None, None, {"debian": "13"})
    for attempt in (engine.connect, lambda: images.ensure("base", print)):
        with pytest.raises(LabError, match="Install and start Docker") as error:
            attempt()
        assert error.value.code == "no-docker"


def test_settings_fall_back_on_the_environment_then_on_pips_file(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = https://file.invalid/%20\nextra_index_url =\n https://a.invalid\n https://b.invalid"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("https_proxy", "http://proxy.invalid:3128")
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    found = BuildSettings().resolved()
    assert found.pip_index == "https://file.invalid/%20"
    assert found.pip_extra_indexes == ["https://a.invalid", "https://b.invalid"]
    assert found.build_arguments()["HTTPS_PROXY"] == "http://proxy.invalid:3128"
    monkeypatch.setenv("PIP_INDEX_URL", "https://variable.invalid")
    assert BuildSettings().resolved().pip_index == "https://variable.invalid"
    assert BuildSettings(pip_index="https://lab.invalid").resolved().pip_index == "https://lab.invalid"
    assert BuildSettings(https_proxy="").resolved().build_arguments()["HTTPS_PROXY"] == ""


def test_bad_settings_are_refused_without_showing_a_password(tmp_path):
    with pytest.raises(ValidationError) as error:
        BuildSettings(pip_index=f"htps://builder:{PASSWORD}@index.invalid")
    assert PASSWORD not in str(error.value)
    (tmp_path / "ca.der").write_bytes(b"\x30\x82")
    with pytest.raises(InputError, match="PEM"):
        BuildSettings(ca_bundle=tmp_path / "ca.der").build_arguments()


def test_locks_hold_a_hash_for_every_pin_and_no_address():
    conda, pip = (list(bundled("images").rglob(name)) for name in ("conda.lock", "requirements*.txt"))
    assert conda and pip
    for lock in conda:
        pins = [line for line in lock.read_text().splitlines() if not line.startswith("#")]
        assert pins and all(re.fullmatch(r"[0-9a-f]{64} +(linux-64|noarch)/[^/]+", pin) for pin in pins), lock
    for lock in pip:
        pins = [
            line for line in lock.read_text().replace("\\\n", "").splitlines() if re.match(r"[\w-]", line)
        ]
        assert pins and all("==" in pin and "--hash=sha256:" in pin and "://" not in pin for pin in pins), (
            lock
        )


@pytest.mark.docker
def test_a_step_that_prints_waits_and_fails(own_image, tmp_path):
    """Field case 14. The step goes on only once its first line has been seen, so the line was live."""
    seen, was_live, lines = threading.Event(), [], []

    def gate(_):
        was_live.append(seen.wait(60))
        return 200, b""

    def progress(line):
        lines.append(line)
        if line == "| working":
            seen.set()

    with serving(gate) as address:
        wait = f"python3 -c \"import http.client as h; c = h.HTTPConnection('{address}'); c.request('GET', '/'); "
        images, name = own_image(
            f'RUN echo working; {wait}c.getresponse()"; printf "no such tool" >&2; exit 7'
        )
        with pytest.raises(LabError) as error:
            images.ensure(name, progress)
    assert was_live == [True]
    assert error.value.code == "image-build-failed"
    assert re.search(
        r"Step 3/3 : RUN echo working.*\nno such tool\n.*code: 7", error.value.message, re.DOTALL
    )
    (log,) = (tmp_path / "logs").iterdir()
    assert str(log) in error.value.message
    assert "working\nno such tool\n" in log.read_text()
    assert images.client.images.list(f"nxlab/{name}") == []


@pytest.mark.docker
def test_a_cancelled_build_stops_its_step(own_image):
    images, name = own_image("RUN echo started; sleep 300")

    def steps():
        return [one for one in images.client.api.containers() if name in one["Command"]]

    def progress(line):
        if line == "| started":
            assert steps()
            raise CancelledError

    with pytest.raises(CancelledError):
        images.ensure(name, progress)
    deadline = time.monotonic() + 60
    while steps() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not steps()


@pytest.mark.docker
def test_a_dockerfile_that_does_not_parse(own_image):
    images, name = own_image("RNU true")
    with pytest.raises(LabError, match=r"(?i)unknown instruction: RNU"):
        images.ensure(name, print)


@pytest.mark.docker
def test_threads_and_processes_build_a_tag_once(own_image, tmp_path):
    images, name = own_image("RUN sleep 1")
    script = (
        "import sys, pathlib; from nxlab.containers.images import *; name, tmp = sys.argv[1], pathlib.Path.cwd();"
        "images = Images(BuildSettings(), tmp, {name: tmp / name}); print(flush=True); images.ensure(name, print)"
    )
    other = subprocess.Popen(
        [sys.executable, "-c", script, name], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    with other, ThreadPoolExecutor(3) as pool:
        other.stdout.readline()
        lines = []
        results = set(pool.map(lambda _: images.ensure(name, lines.append), range(3)))
        lines += other.stdout.read().splitlines()
    assert other.returncode == 0
    assert len(results) == 1
    assert lines.count(f"Building the image {name}") == 1
    described = next(image for image in images.describe() if image["name"] == name)
    assert described["built"] and described["size_bytes"] > 10**7


@pytest.mark.docker
def test_a_private_index_is_used_and_its_password_and_authority_are_kept_nowhere(own_image, tmp_path):
    tls, bundle = private_authority(tmp_path)

    def index(request):
        if request.headers["Authorization"] != LOGIN:
            return 401, b""
        return 200, wheel() if request.path.endswith(
            ".whl"
        ) else b'<a href="inhouse-1.0-py3-none-any.whl">x</a>'

    lines = []
    with serving(index, tls) as address:
        images, name = own_image(
            "RUN echo $PIP_INDEX_URL; python3 -m pip install --target /opt/own inhouse",
            pip_index=f"https://builder:{PASSWORD}@{address}/simple",
            pip_extra_indexes=[],
            ca_bundle=bundle,
            https_proxy=f"http://builder:{PASSWORD}@proxy.invalid",
            no_proxy="localhost",
        )
        image = images.ensure(name, lines.append)
    assert "pip inhouse==1.0" in images.packages(name)
    assert f"| https://***@{address}/simple" in lines

    api = images.client.api
    kept = [*lines, *(log.read_text() for log in (tmp_path / "logs").iterdir())]
    kept += [str(api.history(image.id)), str(api.inspect_image(image.id))]
    assert not [text for text in kept if PASSWORD in text or "FTP_PROXY" in text]
    secrets = ["-e", PASSWORD, "-e", bundle.read_text().splitlines()[1]]
    search = ["sh", "-c", 'grep -rlF "$@" /etc /opt /root /run /tmp /var /usr/local; echo $?', "sh", *secrets]
    assert images.client.containers.run(image.id, search, remove=True, network_mode="none") == b"1\n"


@pytest.mark.docker
def test_apt_goes_through_the_proxy_to_the_labs_mirror(own_image):
    asked = []

    def proxy(request):
        asked.append((request.path, request.headers["Proxy-Authorization"]))
        return 404, b""

    with serving(proxy) as address:
        images, name = own_image(
            "RUN nxlab-apt jq",
            debian_mirror="http://mirror.invalid/debian",
            http_proxy=f"http://builder:{PASSWORD}@{address}",
            no_proxy="",
        )
        with pytest.raises(LabError, match="does not have a Release file"):
            images.ensure(name, print)
    assert asked[0] == ("http://mirror.invalid/debian/dists/trixie/InRelease", LOGIN)
    assert all(path.startswith("http://mirror.invalid/") for path, _ in asked)


@pytest.mark.docker
def test_a_conda_package_that_is_not_the_locked_one_is_refused(own_image, tmp_path):
    tls, bundle = private_authority(tmp_path)
    if usual := BuildSettings().resolved().ca_bundle:  # the helper installs py-rattler from the usual index
        bundle.write_bytes(bundle.read_bytes() + usual.read_bytes())
    pin = f"{hashlib.sha256(b'locked').hexdigest()} noarch/tool-1-0.conda"
    with serving(lambda r: (200 if r.headers["Authorization"] == LOGIN else 401, b"swapped"), tls) as address:
        images, name = own_image(
            f"RUN echo {pin} >/lock; nxlab-conda /lock /opt/env",
            conda_mirror=f"https://builder:{PASSWORD}@{address}/conda-forge",
            ca_bundle=bundle,
        )
        with pytest.raises(LabError, match=r"tool-1-0\.conda: its hash is not the lock's"):
            images.ensure(name, print)


@pytest.mark.docker
def test_packages_are_listed_once_and_then_read_from_disk(tmp_path):
    built("analysis")
    packages = Images(BuildSettings(), tmp_path).packages("analysis")
    assert "pip mlia==0.12.3" in packages
    assert any(line.startswith("conda python==3.12.") for line in packages)
    assert any(line.startswith("deb libc6==2.41") for line in packages)
    (kept,) = tmp_path.iterdir()
    kept.write_text("from disk")
    assert Images(BuildSettings(), tmp_path).packages("analysis") == ["from disk"]
