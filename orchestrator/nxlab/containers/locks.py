"""Regenerates an image's locks: `python -m nxlab.containers.locks images/NAME`.

`conda.in` (one match spec a line) gives `conda.lock`. Each `requirements*.in` gives a hashed `.txt` through
uv; a line `# uv: OPTIONS` in it adds options. Neither holds an address, so a lock works with any mirror.
"""

import asyncio
import re
import shlex
import subprocess
import sys
from pathlib import Path

import rattler

_HEADER = "# Generated from {} by `python -m nxlab.containers.locks`.\n"
_DEBIAN_13 = {"__glibc": "2.41", "__linux": "5.10", "__unix": "0"}
_TIMEOUT_S = 1800


def lock_conda(source: Path) -> None:
    specs = [spec for line in source.read_text().splitlines() if (spec := line.partition("#")[0].strip())]
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _DEBIAN_13.items()
    ]
    solving = rattler.solve(
        ["conda-forge"], specs, platforms=["linux-64", "noarch"], virtual_packages=machine
    )
    records = sorted(asyncio.run(asyncio.wait_for(solving, _TIMEOUT_S)), key=lambda record: record.file_name)
    lines = [f"{(record.sha256 or b'').hex()}  {record.subdir}/{record.file_name}\n" for record in records]
    source.with_suffix(".lock").write_text(_HEADER.format(source.name) + "".join(lines))


def lock_pip(source: Path) -> None:
    options = shlex.split(" ".join(re.findall(r"^# uv: (.*)$", source.read_text(), re.MULTILINE)))
    command = [sys.executable, "-m", "uv", "--quiet", "pip", "compile", source.name, "--system-certs"]
    command += ["--generate-hashes", "--no-header", "--no-annotate"]
    command += ["--python-platform", "x86_64-manylinux_2_40", *options]
    pins = subprocess.check_output(command, cwd=source.parent, text=True, timeout=_TIMEOUT_S)
    source.with_suffix(".txt").write_text(_HEADER.format(source.name) + pins)


def main(folders: list[str]) -> None:
    for folder in map(Path, folders):
        for source in folder.glob("conda.in"):
            lock_conda(source)
        for source in sorted(folder.glob("requirements*.in")):
            lock_pip(source)


if __name__ == "__main__":
    main(sys.argv[1:])
