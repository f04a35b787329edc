"""Decides where image builds download from, and passes that to each build step without storing it."""

import base64
import configparser
import io
import os
import re
import shlex
import ssl
import sys
import tarfile
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

import certifi
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from nxlab.errors import InputError

DEBIAN_MIRROR = "http://deb.debian.org/debian"
DEBIAN_SUITE = "trixie"
_STEP_FOLDER = "/run/nxlab-build"  # where the base image's nxlab-shell unpacks the settings
_MAX_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB for one environment variable
_BUNDLE_VARIABLES = ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"]
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----(.+?)-----END CERTIFICATE-----", re.DOTALL)

Url = Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]


class BuildSettings(BaseModel):
    """Image builds download from these places. What is left out comes from the environment and pip's settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    debian_mirror: Url | None = Field(None, repr=False)
    """A mirror to use in place of Debian's own."""
    debian_security_mirror: Url | None = Field(None, repr=False)
    """The same for security updates. With only `debian_mirror` set, none is used."""
    pip_index: Url | None = Field(None, repr=False)
    """The pip index."""
    pip_extra_indexes: list[Url] | None = Field(None, repr=False)
    """More pip indexes."""
    pip_trusted_hosts: list[str] | None = None
    """The hosts whose certificates pip does not check."""
    conda_mirror: Url | None = Field(None, repr=False)
    """The address of the conda-forge channel. `CONDA_CHANNEL_ALIAS` gives the default."""
    ca_bundle: Path | None = None
    """A PEM file that adds to the public roots. The default is pip's `cert`, or the usual variables'."""
    http_proxy: str | None = Field(None, repr=False)
    """The proxy for HTTP. The default is the variable's, or else Docker's; an empty one means none."""
    https_proxy: str | None = Field(None, repr=False)
    """The proxy for HTTPS, with the same defaults."""
    no_proxy: str | None = None
    """The hosts to reach without a proxy."""
    network: str = "host"
    """The Docker network. The host's sees what the user sees: a VPN, its DNS, a proxy on loopback."""

    def resolved(self) -> "BuildSettings":
        """Returns these settings with the gaps filled in from this machine."""
        pip = _pip_configuration()
        alias = _variable("CONDA_CHANNEL_ALIAS")
        bundles = [
            pip.get("cert"),
            *map(_variable, _BUNDLE_VARIABLES),
            ssl.get_default_verify_paths().cafile,
        ]
        found = {
            "debian_mirror": DEBIAN_MIRROR,
            "debian_security_mirror": None if self.debian_mirror else f"{DEBIAN_MIRROR}-security",
            "pip_index": pip.get("index-url"),
            "pip_extra_indexes": pip.get("extra-index-url", "").split(),
            "pip_trusted_hosts": pip.get("trusted-host", "").split(),
            "conda_mirror": alias and f"{alias.rstrip('/')}/conda-forge",
            "ca_bundle": next((Path(path) for path in bundles if path and os.path.isfile(path)), None),
            "http_proxy": _variable("HTTP_PROXY"),
            "https_proxy": _variable("HTTPS_PROXY"),
            "no_proxy": _variable("NO_PROXY"),
        }
        return self.model_copy(update={key: found[key] for key in found if getattr(self, key) is None})

    def extra_certificates(self) -> str:
        """Returns the bundle's certificates without the public roots, which every image has."""
        if self.ca_bundle is None:
            return ""
        try:
            bundle = _certificates(self.ca_bundle.expanduser().read_text(errors="replace"))
        except OSError as error:
            raise InputError(f"Cannot read the CA bundle {self.ca_bundle}: {error.strerror}.") from error
        if not bundle:
            raise InputError(f"The CA bundle {self.ca_bundle} holds no certificate. It must be in PEM form.")
        extra = sorted(bundle - _certificates(certifi.contents()))
        return "".join(map(ssl.DER_cert_to_PEM_cert, extra))

    def build_arguments(self) -> dict[str, str]:
        """Packs the settings into arguments that Docker keeps out of an image's history and cache key."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, text in self.step_files(_STEP_FOLDER).items():
                member = tarfile.TarInfo(name)
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        arguments = {"FTP_PROXY": "nxlab:" + base64.b64encode(packed.getvalue()).decode()}
        if len(arguments["FTP_PROXY"]) > _MAX_ARGUMENT_BYTES:
            raise InputError(
                f"The CA bundle {self.ca_bundle} is too large for a build. "
                "Set ca_bundle under [build] in lab.toml to a file with only your own authorities."
            )
        return arguments | self.proxy_variables()

    def proxy_variables(self) -> dict[str, str]:
        """Returns the proxy variables. An empty one is kept, or Docker would fill it from its own config.json."""
        given = {"http_proxy": self.http_proxy, "https_proxy": self.https_proxy, "no_proxy": self.no_proxy}
        return {
            spelling: value
            for name, value in given.items()
            if value is not None
            for spelling in (name, name.upper())
        }

    def redact(self, text: str) -> str:
        """Removes the passwords and tokens of these settings' addresses from `text`."""
        text = re.sub(r"(?<=://)[^/\s]+@", "***@", text)
        urls = [self.debian_mirror, self.debian_security_mirror, self.pip_index, self.conda_mirror]
        for url in filter(None, [*urls, *(self.pip_extra_indexes or []), self.http_proxy, self.https_proxy]):
            parts = urlsplit(url if "://" in url else f"//{url}")
            for secret in filter(None, [parts.password or parts.username, *re.findall("/t/([^/]+)", url)]):
                text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text

    def step_files(self, folder: str) -> dict[str, str]:
        """Returns the files for `folder` in a container, whose shell adds the public roots and reads `environment`."""
        bundle = f"{folder}/ca.pem"
        variables = {
            "APT_CONFIG": f"{folder}/apt.conf",
            "PIP_INDEX_URL": self.pip_index,
            "PIP_EXTRA_INDEX_URL": " ".join(self.pip_extra_indexes or []),
            "PIP_TRUSTED_HOST": " ".join(self.pip_trusted_hosts or []),
            "PIP_DEFAULT_TIMEOUT": "180",
            "PIP_NO_INPUT": "1",
            "NXLAB_CONDA_MIRROR": self.conda_mirror,
            **dict.fromkeys([*_BUNDLE_VARIABLES, "PIP_CERT", "GIT_SSL_CAINFO"], bundle),
        }
        sources = {DEBIAN_SUITE: self.debian_mirror, f"{DEBIAN_SUITE}-security": self.debian_security_mirror}
        apt = {
            "Dir::Etc::SourceList": f"{folder}/sources.list",
            "Dir::Etc::SourceParts": "/dev/null",
            "Acquire::https::CaInfo": bundle,
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
        }
        return {
            "environment": "".join(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items() if v),
            "sources.list": "".join(f"deb {url} {suite} main\n" for suite, url in sources.items() if url),
            "apt.conf": "".join(f'{key} "{value}";\n' for key, value in apt.items()),
            "ca.pem": self.extra_certificates(),
        }


def _variable(name: str) -> str | None:
    return os.environ.get(name.lower()) or os.environ.get(name) or None


def _certificates(pem: str) -> set[bytes]:
    return {base64.b64decode(body + "==") for body in _CERTIFICATE.findall(pem)}


def _pip_configuration() -> dict[str, str]:
    """Reads the options that `pip install` would use here. pip has no API for that, and may not be installed."""
    home = Path(os.path.expanduser("~"))
    named = os.environ.get("PIP_CONFIG_FILE")
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        home / ".pip/pip.conf",
        home / "Library/Application Support/pip/pip.conf",
        Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "pip/pip.conf",
        Path(sys.prefix) / "pip.conf",
        *([Path(named)] if named else []),
    ]
    parser = configparser.RawConfigParser()
    for file in [] if named == os.devnull else files:
        try:
            parser.read(file)
        except (configparser.Error, UnicodeError) as error:
            raise InputError(f"{file} is not a valid pip configuration. Correct or remove it.") from error
    options = [item for name in ("global", "install") if name in parser for item in parser.items(name)]
    options += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in options}
