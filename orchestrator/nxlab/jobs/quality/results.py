"""What scoring left in an attempt's folder. `side` is "", or "a/" or "b/" in a comparison."""

import json
from pathlib import Path

from nxlab.documents.results import Looks
from nxlab.store import checksums

FOLDER = "quality"
FILES = "files.json"  # the names that a user fetches, each with the parts that it is joined from
LOOKS = "looks.json"


def seal(attempt: Path) -> None:
    checksums.write(attempt / FOLDER, attempt / FOLDER / checksums.LIST)


def files(attempt: Path, side: str) -> dict[str, list[Path]]:
    path = attempt / FOLDER / side / FILES
    checksums.require(attempt / FOLDER, only=path)
    listed = json.loads(path.read_bytes()) if path.exists() else {}
    return {f"{FOLDER}/{name}": [attempt.parent / part for part in parts] for name, parts in listed.items()}


def looks(attempt: Path, side: str) -> Looks:
    path = attempt / FOLDER / side / LOOKS
    checksums.require(attempt / FOLDER, only=path)
    found: Looks = json.loads(path.read_bytes()) if path.exists() else {"worst": [], "confusions": []}
    return found
