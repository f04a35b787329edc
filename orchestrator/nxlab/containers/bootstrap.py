"""Makes a build context for a minimal Debian 13 from a mirror, for machines that reach no image registry.

The chain of trust: pinned key, InRelease, Packages, each package. Nothing downloaded is run or unpacked on
this machine: packages are copied from archive to archive, and dpkg installs them inside the build.
"""

import base64
import hashlib
import io
import lzma
import re
import ssl
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import arpy
import certifi
import httpx
import pysequoia

from nxlab.containers.build_settings import DEBIAN_MIRROR, DEBIAN_SUITE, BuildSettings
from nxlab.documents.lab import BUILD_OUTPUT
from nxlab.errors import Fault, LabError

# "Debian Stable Release Key (13/trixie)", fingerprint 4158 7F7D B8C7 74BC CF13 1416 762F 67A0 B2C3 9DE4.
RELEASE_KEY = base64.b64decode(
    "xjMEZ+Gq1RYJKwYBBAHaRw8BAQdARlh1OX84KPJRedAP/M7WxPFEthWypAp8nvedFhqaX0rNR0RlYmlhbiBTdGFibGUgUmVs"
    "ZWFzZSBLZXkgKDEzL3RyaXhpZSkgPGRlYmlhbi1yZWxlYXNlQGxpc3RzLmRlYmlhbi5vcmc+wpYEExYIAD4WIQRBWH99uMd0"
    "vM8TFBZ2L2egssOd5AUCZ+Gq1QIbAwUJDwmcAAULCQgHAgYVCgkICwIEFgIDAQIeAQIXgAAKCRB2L2egssOd5DjVAP49S/e9"
    "VAtn9ip2DXj5zx87MpUXnLHAhT/LsJ7JodnKoQEA8murEqdcC0pPsAA6Gmev/lz0MWUyfe5Y6DMB6t16FQs="
)
_ATTEMPTS = 3
_TIMEOUT_S = 120
_BEYOND_ESSENTIAL = ["apt", "mawk"]
_DOCKERFILE = """\
FROM scratch
ADD unpacked.tar /
COPY debs /debs
RUN export DEBIAN_FRONTEND=noninteractive && touch /var/lib/dpkg/status \\
 && dpkg --force-depends --force-unsafe-io --install /debs/base-passwd.deb 2>/dev/null \\
 && dpkg --force-depends --force-unsafe-io --unpack /debs/*.deb 2>/dev/null \\
 && dpkg --force-depends --configure mawk base-files libc6 2>/dev/null \\
 && dpkg --configure --pending \\
 && printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d \\
 && rm -rf /debs /usr/share/info/* /usr/share/locale/* /usr/share/man/*/* \\
 && find /usr/share/doc -type f ! -name copyright -delete
FROM scratch
COPY --from=0 / /
"""

Package = dict[str, str]
Member = tuple[tarfile.TarInfo, io.BytesIO | None]


def write_context(
    folder: Path, settings: BuildSettings, architecture: str, progress: Callable[[str], None]
) -> None:
    mirror = (settings.debian_mirror or DEBIAN_MIRROR).rstrip("/")
    with _client(settings, mirror) as client:

        def fetch(path: str, sha256: str | None = None) -> bytes:
            return _fetch(client, f"{mirror}/{path}", sha256)

        release = signed_text(fetch(f"dists/{DEBIAN_SUITE}/InRelease"))
        if release is None or f"\nCodename: {DEBIAN_SUITE}\n" not in release:
            raise _failure(f"the InRelease file of {mirror} is not signed by Debian 13's release key")
        index = f"main/binary-{architecture}/Packages.xz"
        listed = re.search(rf"^ ([0-9a-f]{{64}}) +\d+ {re.escape(index)}$", release, re.MULTILINE)
        if not listed:
            raise _failure(f"Debian 13 has no packages for {architecture}")
        progress("Debian's signature is good; reading the package index")
        packages = _minimal_set(lzma.decompress(fetch(f"dists/{DEBIAN_SUITE}/{index}", listed[1])).decode())

        def download(package: Package) -> list[Member]:
            deb = fetch(package["Filename"], package["SHA256"])
            (folder / "debs" / f"{package['Package']}.deb").write_bytes(deb)
            return _members(deb)

        (folder / "debs").mkdir()
        with ThreadPoolExecutor(4) as pool, tarfile.open(folder / "unpacked.tar", "w") as unpacked:
            for package, members in zip(packages, pool.map(download, packages), strict=True):
                progress(f"{BUILD_OUTPUT}Fetched {package['Package']} {package['Version']}")
                for member, content in members:
                    unpacked.addfile(member, content)
    (folder / "Dockerfile").write_text(_DOCKERFILE)


def signed_text(message: bytes, key: bytes = RELEASE_KEY) -> str | None:
    """Returns the text of an OpenPGP message, or None unless `key` signed it."""
    certificate = pysequoia.Cert.from_bytes(key)
    try:
        verified = pysequoia.verify(message, store=lambda _key_ids: [certificate])
    except RuntimeError:
        return None
    return verified.bytes.decode() if verified.valid_sigs and verified.bytes else None


def _failure(why: str) -> LabError:
    cure = "Check debian_mirror, the proxies and ca_bundle under [build] in lab.toml."
    return LabError(Fault.LAB, "bootstrap-failed", f"Cannot make the Debian base image: {why}. {cure}")


def _client(settings: BuildSettings, mirror: str) -> httpx.Client:
    trust = ssl.create_default_context(cadata=certifi.contents() + settings.extra_certificates())
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many company authorities fail it, and apt accepts them
    url = urlsplit(mirror)
    proxy = settings.https_proxy if url.scheme == "https" else settings.http_proxy
    if not proxy or proxy_bypass_environment(url.hostname, {"no": settings.no_proxy or ""}):
        proxy = None
    elif "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        return httpx.Client(
            verify=trust, proxy=proxy, trust_env=False, timeout=_TIMEOUT_S, follow_redirects=True
        )
    except (ValueError, httpx.InvalidURL):
        raise _failure("the proxy is not an http://, https:// or socks5:// address") from None


def _fetch(client: httpx.Client, url: str, sha256: str | None) -> bytes:
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            reply = client.get(url)
        except httpx.HTTPError as error:
            problem = f"cannot be fetched ({error})"
            continue
        if not reply.is_success:
            problem = f"answered {reply.status_code}"
        elif sha256 and hashlib.sha256(reply.content).hexdigest() != sha256:
            problem = "does not have the hash that Debian signed"
        else:
            return reply.content
    raise _failure(f"{url} {problem}")


def _minimal_set(index: str) -> list[Package]:
    """Chooses the essential packages and apt, with all that they depend on.

    It is written here because python-debian has no resolver and python-apt has no wheels.
    """
    field = re.compile(
        r"^(Package|Version|Essential|Depends|Pre-Depends|Filename|SHA256): (.*)$", re.MULTILINE
    )
    stanzas = (dict(field.findall(stanza)) for stanza in index.strip().split("\n\n"))
    known = {package["Package"]: package for package in stanzas}
    wanted = [name for name in known if known[name].get("Essential") == "yes"] + _BEYOND_ESSENTIAL
    for name in wanted:  # grows as it goes
        for choices in _dependencies(known[name]):
            # The one purely virtual dependency, awk, is met by mawk.
            real = [choice for choice in choices if choice in known]
            if real and not set(real) & set(wanted):
                wanted.append(real[0])
    # base-files first: it holds the links from /bin and /lib into /usr.
    return [known[name] for name in sorted(wanted, key=lambda name: (name != "base-files", name))]


def _dependencies(package: Package) -> Iterator[list[str]]:
    for clause in f"{package.get('Pre-Depends', '')},{package.get('Depends', '')}".split(","):
        yield re.findall(r"(?:^|\|)\s*([a-z0-9][a-z0-9+.-]+)", clause)


def _members(deb: bytes) -> list[Member]:
    data = next(
        part.read()
        for part in arpy.Archive(fileobj=io.BytesIO(deb))
        if part.header.name.startswith(b"data.tar")
    )
    with tarfile.open(fileobj=io.BytesIO(data)) as source:
        return [
            (
                member,
                io.BytesIO(file.read()) if member.isreg() and (file := source.extractfile(member)) else None,
            )
            for member in source
        ]
