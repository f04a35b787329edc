"""Docker as people have it set up. Engines that cannot run here are stubs, with the replies that theirs give."""

import contextlib
import hashlib
import json
import os
import re

import pytest

from nxlab.containers import engine
from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.errors import LabError
from nxlab.fleet.virtual.containers import Containers
from support.http import serving
from support.images import built
from support.ports import free_port


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    folder = tmp_path / "docker"

    def write(**settings):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(settings))
        monkeypatch.setenv("DOCKER_CONFIG", str(folder))
        return folder

    return write


@pytest.fixture
def stub_engine(monkeypatch, docker_config):
    """Takes replies by method and path, and gives the list of requests."""
    with contextlib.ExitStack() as stack:

        def start(replies, architecture="amd64"):
            asked = []
            version = {"ApiVersion": "1.44", "Arch": architecture}
            known = {"GET /version": (200, version), "GET /_ping": (200, "OK"), **replies}

            def answer(request):
                asked.append(
                    f"{request.command} {re.sub(r'^/v[0-9.]+/|[?].*', '/', request.path).rstrip('/')}"
                )
                status, body = known.get(asked[-1], (404, {"message": "No such image"}))
                return status, json.dumps(body).encode()

            docker_config()
            monkeypatch.setenv("DOCKER_HOST", f"tcp://{stack.enter_context(serving(answer))}")
            monkeypatch.setenv("no_proxy", "localhost")
            return asked

        yield start


@pytest.mark.docker
def test_a_build_runs_no_credential_helper_and_takes_no_proxy_that_was_turned_off(
    own_image, docker_config, tmp_path, monkeypatch
):
    built("base")
    helper = tmp_path / "docker-credential-nxlab-stub"
    helper.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\necho the login has expired\nexit 1\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    docker_config(
        credsStore="nxlab-stub",
        credHelpers={"registry.invalid": "nxlab-stub-that-is-not-installed"},
        proxies={"default": {"httpProxy": "http://plain.invalid", "httpsProxy": "http://secure.invalid"}},
    )
    images, name = own_image('RUN echo "proxies: $http_proxy,$https_proxy,$HTTPS_PROXY."', https_proxy="")
    lines = []
    images.ensure(name, lines.append)
    assert "| proxies: http://plain.invalid,,." in lines
    assert not (tmp_path / "asked").exists()


def test_the_current_context_names_the_engine(stub_engine, docker_config, monkeypatch):
    asked = stub_engine({})
    endpoint = {"docker": {"Host": os.environ["DOCKER_HOST"], "SkipTLSVerify": False}}
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    meta = docker_config(currentContext="mine") / "contexts/meta" / hashlib.sha256(b"mine").hexdigest()
    meta.mkdir(parents=True)
    (meta / "meta.json").write_text(json.dumps({"Name": "mine", "Metadata": {}, "Endpoints": endpoint}))
    engine.connect().close()
    assert "GET /_ping" in asked


@pytest.mark.parametrize(("architecture", "is_pulled"), [("amd64", True), ("arm64", False)])
def test_the_root_is_pulled_only_for_the_engines_own_platform(stub_engine, tmp_path, architecture, is_pulled):
    asked = stub_engine(
        {"GET /distribution/debian:13-slim/json": (200, {"Descriptor": {"digest": "sha256:0"}})}, architecture
    )
    closed = f"http://127.0.0.1:{free_port()}"
    images = Images(BuildSettings(http_proxy=closed, https_proxy=closed, no_proxy=""), tmp_path)
    with pytest.raises(LabError, match="Cannot make the Debian base image"):
        images.ensure("base", print)
    assert ("POST /images/create" in asked) == is_pulled


def test_an_engine_that_lacks_br_netfilter_is_given_the_cure(stub_engine):
    refusal = {"message": "cannot restrict inter-container communication or run without the userland proxy"}
    stub_engine({"GET /networks": (200, []), "POST /networks/create": (500, refusal)})
    with pytest.raises(LabError, match=r"userland proxy.*sudo modprobe br_netfilter"):
        Containers(engine.connect(), "pool").make_network()


def test_an_engine_that_drops_the_isolation_is_refused(stub_engine):
    stub_engine(
        {
            "GET /networks": (200, []),
            "POST /networks/create": (201, {"Id": "1", "Warning": "enable_icc is not a recognized option"}),
            "GET /networks/nxlab-virtual-pool": (200, {"Id": "1", "Options": {}}),
        }
    )
    with pytest.raises(LabError, match=r"ignores com\.docker\.network\.bridge\.enable_icc"):
        Containers(engine.connect(), "pool").make_network()
