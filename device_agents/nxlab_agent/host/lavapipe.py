"""`lavapipe.py LOCK PREFIX` installs a lock's conda-forge packages. Nothing is solved.

A process of its own, so that it can be cancelled, and since rattler's threads can crash Python as it exits.
"""

import asyncio
import hashlib
import os
import shutil
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

_SILENCE_S = 180


def _fetch(line: str, folder: Path) -> Path:
    sha256, name = line.split()
    channel = os.environ.get("NXLAB_CONDA_MIRROR") or str(rattler.Channel("conda-forge").base_url)
    request = urllib.request.Request(f"{channel.rstrip('/')}/{name}", headers={"User-Agent": "nxlab"})
    with urllib.request.urlopen(request, timeout=_SILENCE_S) as reply:
        content = reply.read()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"{name} does not have its pinned hash")
    (folder / Path(name).name).write_bytes(content)
    return folder / Path(name).name


async def _install(lock: Path, prefix: Path) -> None:
    downloads = prefix / "downloads"
    downloads.mkdir(parents=True)
    lines = [line for line in lock.read_text().splitlines() if not line.startswith("#")]
    with ThreadPoolExecutor(4) as threads:
        archives = list(threads.map(lambda line: _fetch(line, downloads), lines))
    records = [await rattler.RepoDataRecord.from_package_archive(archive) for archive in archives]
    await rattler.install(
        records, prefix, cache_dir=downloads, execute_link_scripts=False, show_progress=False
    )
    shutil.rmtree(downloads)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2])))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", flush=True)
        os._exit(1)
    os._exit(0)
