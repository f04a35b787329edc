"""An image's folder: its description, the files that go into its build, and their hash."""

import hashlib
import os
import tarfile
import tomllib
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ConfigDict, ValidationError

from nxlab.errors import InputError

_LITTER = {"__pycache__", ".mypy_cache", ".ruff_cache", ".git", ".DS_Store"}


class Manifest(BaseModel):
    """image.toml."""

    model_config = ConfigDict(extra="forbid")

    parent: str = "base"
    description: str = ""
    platform: str = "linux/amd64"
    pins: dict[str, str] = {}


def read_manifest(folder: Path) -> Manifest:
    path = folder / "image.toml"
    if not (folder / "Dockerfile").is_file():
        raise InputError(f"{folder} is not an image folder: it has no Dockerfile.")
    try:
        return Manifest.model_validate(tomllib.loads(path.read_text()) if path.exists() else {})
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path} is not valid: {problems}.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def context_files(folder: Path) -> dict[str, Path]:
    """What a build can see. The manifest is left out, so that rewording it rebuilds nothing."""
    files = {}
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in _LITTER]
        for path in (Path(root, name) for name in names if name not in _LITTER):
            files[path.relative_to(folder).as_posix()] = path
    return {name: files[name] for name in sorted(files) if name != "image.toml" and files[name].is_file()}


def content_hash(folder: Path, *more: str) -> str:
    digest = hashlib.sha256(repr(more).encode())
    for name, path in context_files(folder).items():
        with path.open("rb") as content:
            digest.update(repr((name, _mode(path), hashlib.file_digest(content, "sha256").digest())).encode())
    return digest.hexdigest()


def write_context(files: dict[str, Path], out: IO[bytes]) -> None:
    """A tar that is the same whatever the checkout's owner, times and umask."""
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, path in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = path.stat().st_size, _mode(path)
            with path.open("rb") as content:
                archive.addfile(member, content)
    out.seek(0)


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644
