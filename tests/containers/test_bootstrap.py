"""The chain of trust, on Debian's real InRelease file. Every cold build of the base runs the rest."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pysequoia
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.containers import bootstrap
from nxlab.containers.bootstrap import signed_text
from nxlab.containers.build_settings import DEBIAN_MIRROR, BuildSettings
from nxlab.errors import LabError
from support.needs import missing


@pytest.fixture(scope="module")
def release():
    try:
        return httpx.get(f"{DEBIAN_MIRROR}/dists/trixie/InRelease", timeout=60).raise_for_status().content
    except httpx.HTTPError:
        return missing("a Debian mirror")


@pytest.fixture
def bootstrap_from(tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

        def run(files):
            for name, content in files.items():
                path = tmp_path / "mirror/dists/trixie" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            settings = BuildSettings(debian_mirror=f"http://127.0.0.1:{server.server_port}")
            bootstrap.write_context(tmp_path, settings, "amd64", print)

        yield run
        server.shutdown()


def test_only_debians_key_vouches_for_the_release(release):
    assert "\nCodename: trixie\n" in signed_text(release)
    assert signed_text(release, key=bytes(pysequoia.Tsk.generate("another").extract_certificate())) is None
    assert signed_text(release + b"\nSHA256:\n appended") == signed_text(release)


@given(st.data())
def test_no_damage_yields_other_text(release, data):
    start = data.draw(st.integers(0, len(release)) | st.integers(len(release) - 2000, len(release)))
    damaged = (
        release[:start] + data.draw(st.binary(max_size=4)) + release[start + data.draw(st.integers(0, 4)) :]
    )
    assert signed_text(damaged) in (None, signed_text(release))


def test_an_edited_release_is_refused(bootstrap_from, release):
    with pytest.raises(LabError, match="not signed by Debian 13's release key"):
        bootstrap_from({"InRelease": release.replace(b"Label: Debian", b"Label: Edited")})


def test_an_index_that_debian_did_not_sign_is_refused(bootstrap_from, release):
    with pytest.raises(LabError, match=r"Packages\.xz does not have the hash that Debian signed"):
        bootstrap_from({"InRelease": release, "main/binary-amd64/Packages.xz": b"other"})


def test_a_folder_that_is_no_mirror_gives_the_cure(bootstrap_from):
    with pytest.raises(LabError, match=r"answered 404\. Check debian_mirror"):
        bootstrap_from({"README": b""})
