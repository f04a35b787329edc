"""Downloads a lock's packages, checks their hashes and links them into a prefix. Nothing is solved."""

import asyncio
import base64
import hashlib
import http.client
import os
import shutil
import sys
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rattler import Channel, RepoDataRecord, install

ATTEMPTS = 3
TIMEOUT_S = 180


def request_for(name: str) -> urllib.request.Request:
    channel = os.environ.get("NXLAB_CONDA_MIRROR") or str(Channel("conda-forge").base_url)
    url = urllib.parse.urlsplit(f"{channel.rstrip('/')}/{urllib.parse.quote(name)}")
    login, _, host = url.netloc.rpartition("@")
    request = urllib.request.Request(url._replace(netloc=host).geturl(), headers={"User-Agent": "nxlab"})
    if login:
        token = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request


def download(line: str, folder: Path) -> Path:
    sha256, name = line.split()
    path = folder / Path(name).name
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with (
                urllib.request.urlopen(request_for(name), timeout=TIMEOUT_S) as reply,
                path.open("wb") as out,
            ):
                shutil.copyfileobj(reply, out)
            with path.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() == sha256:
                    sys.stdout.write(f"Fetched {name}\n")
                    sys.stdout.flush()
                    return path
            problem = "its hash is not the lock's"
        except (OSError, http.client.HTTPException) as error:
            problem = str(error)
        time.sleep(attempt)
    raise SystemExit(f"Could not fetch {name}: {problem}")


async def link(archives: list[Path], prefix: Path, cache: Path) -> None:
    records = [await RepoDataRecord.from_package_archive(archive) for archive in archives]
    await install(records, prefix, cache_dir=cache, execute_link_scripts=False, show_progress=False)


def main() -> None:
    lock, prefix, scratch = map(Path, sys.argv[1:])
    lines = [line for line in lock.read_text().splitlines() if line.strip() and not line.startswith("#")]
    with ThreadPoolExecutor(4) as pool:
        archives = list(pool.map(lambda line: download(line, scratch), lines))
    asyncio.run(link(archives, prefix, scratch / "cache"))
    print(f"Installed {len(archives)} packages in {prefix}", flush=True)
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
