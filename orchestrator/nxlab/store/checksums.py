"""Hashes of the stored files that are not named by their content: what devices sent back, and cached exports."""

import errno
import json
from collections.abc import Collection
from pathlib import Path

from nxlab.errors import Fault, LabError
from nxlab_agent.archives import hash_files
from nxlab_agent.contract import File

DAMAGED = "damaged-file"  # the error's code
LIST = "sha256.json"  # in each batch's folder


def matches(path: Path, sha256: str) -> bool:
    try:
        return File.of(path).sha256 == sha256
    except OSError as error:
        if error.errno != errno.EIO:  # which is how a disk, or a checksumming file system, reports damage
            raise
        return False


def write(folder: Path, listing: Path) -> None:
    listing.unlink(missing_ok=True)  # or it would list itself
    listing.write_text(json.dumps(hash_files(folder), sort_keys=True))


def leave_out(folder: Path, files: Collection[Path], scratch: Path) -> None:
    """Takes files that are about to be removed off the folder's listing."""
    hashes = json.loads((folder / LIST).read_bytes())
    if (kept := {name: sha256 for name, sha256 in hashes.items() if folder / name not in files}) != hashes:
        (scratch / LIST).write_text(json.dumps(kept))
        (scratch / LIST).replace(folder / LIST)


def require(folder: Path, only: Path | None = None) -> None:
    """Raises if a file of a job's folder differs from the listing that the folder holds."""
    for path in check(folder, folder / LIST, only)[1]:
        message = (
            f"The lab's copy of {path.name} is damaged. Run the job again, or copy {path} from a backup."
        )
        raise LabError(Fault.LAB, DAMAGED, message)


def check(folder: Path, listing: Path, only: Path | None = None) -> tuple[int, list[Path]]:
    """Returns how many files were checked, and the damaged or missing ones. What 0.1.0 stored has no listing."""
    try:
        hashes = {folder / name: sha256 for name, sha256 in json.loads(listing.read_bytes()).items()}
    except FileNotFoundError:
        return 0, []
    except ValueError:
        return 1, [listing]
    chosen = [path for path in hashes if only in (None, path)]
    return len(chosen), [path for path in chosen if not (path.is_file() and matches(path, hashes[path]))]
