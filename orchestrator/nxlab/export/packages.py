"""Adds pip packages to a toolchain. One image resolves them into a lock, and another installs that lock.

The lock is kept as `packages.lock` beside the resolving folder, so a later build gives the same versions.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.containers import sandbox
from nxlab.containers.images import Images
from nxlab.documents.lab import BUILD_OUTPUT
from nxlab.errors import Fault, InputError, LabError
from nxlab.home import bundled
from nxlab_agent.contract import Progress

_PLACE = "/usr/local/share/toolchain"
_CONFLICT = f"{BUILD_OUTPUT}conflict: "
_LOCKED = re.compile(r"# .*|[a-z0-9-]+==[\w.+!-]+ --hash=sha256:[0-9a-f]{64}", re.ASCII)
_RESOLVING = f"""\
ARG PARENT
FROM ${{PARENT}}
COPY packages.txt resolve.py {_PLACE}/
RUN python {_PLACE}/resolve.py {_PLACE} """
_INSTALLING = f"""\
ARG PARENT
FROM ${{PARENT}}
COPY packages.lock {_PLACE}/
RUN python -m pip install --quiet --no-deps --require-hashes --requirement {_PLACE}/packages.lock """
_WHEELS_ONLY = "--only-binary=:all:"


@dataclass(frozen=True)
class Additions:
    parent: str
    packages: Sequence[str]
    wheels_only: bool = False

    def resolving_folder(self, scratch: Path) -> Path:
        files = {
            "packages.txt": "".join(f"{package}\n" for package in self.packages),
            "resolve.py": (bundled("images") / "packages" / "resolve.py").read_text(encoding="utf-8"),
        }
        return self._folder(scratch, _RESOLVING, files)

    def locked_folder(self, scratch: Path, lock: str) -> Path:
        return self._folder(scratch, _INSTALLING, {"packages.lock": lock})

    def kept_lock(self, scratch: Path) -> Path:
        return self.resolving_folder(scratch).with_suffix(".lock")

    def folder(self, scratch: Path) -> Path:
        """Returns the folder that installs the lock or, until there is a lock, the one that resolves it."""
        kept = self.kept_lock(scratch)
        return (
            self.locked_folder(scratch, kept.read_text()) if kept.exists() else self.resolving_folder(scratch)
        )

    def _folder(self, scratch: Path, dockerfile: str, files: Mapping[str, str]) -> Path:
        """Writes a folder that is named by its content and never rewritten, since another worker may be building
        from it.
        """
        description = json.dumps(f"{self.parent} with {', '.join(self.packages)}"[:200])
        files = {
            **files,
            "Dockerfile": f"{dockerfile}{_WHEELS_ONLY if self.wheels_only else ''}\n",
            "image.toml": f'parent = "{self.parent}"\ndescription = {description}\n',
        }
        folder = scratch / hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]
        if not folder.is_dir():
            scratch.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=scratch))
            for name, text in files.items():
                (draft / name).write_text(text, encoding="utf-8")
            try:
                os.rename(draft, folder)
            except OSError:
                shutil.rmtree(draft)
                if not folder.is_dir():
                    raise
        return folder


def lock(additions: Additions, name: str, images: Images, scratch: Path, progress: Progress) -> str:
    """Returns the packages' lock, resolving them if need be. From then on, the image `name` installs that lock."""
    kept = additions.kept_lock(scratch)
    if not kept.exists():
        images.define(name, additions.resolving_folder(scratch))
        with tempfile.NamedTemporaryFile("w", dir=scratch, delete=False) as draft:
            try:
                draft.write(_resolve(additions, name, images, progress))
                draft.close()
                os.replace(draft.name, kept)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    images.define(name, additions.folder(scratch))
    return kept.read_text()


def held_back(lock: str) -> list[str]:
    """Says what held back each package that is older than it might be."""
    return [line.removeprefix("# ") for line in lock.splitlines() if line.startswith("# ")]


def _resolve(additions: Additions, name: str, images: Images, progress: Progress) -> str:
    conflict: list[str] = []

    def heard(line: str) -> None:
        if line.startswith(_CONFLICT):
            conflict.append(f"  {line.removeprefix(_CONFLICT)}")
        else:
            progress(line)

    progress(f"Resolving {', '.join(additions.packages)[:200]} with {additions.parent}")
    try:
        image = images.ensure(name, heard)
    except LabError as error:
        if not conflict:
            raise
        wheels = " Only wheels are installed." if additions.wheels_only else ""
        lines = [
            f"The packages cannot be added to {additions.parent}. pip says:",
            *conflict,
            "Loosen or remove the line that it names. Leave out torch, torchvision and numpy, whose versions"
            f" the toolchain fixes.{wheels}",
        ]
        raise InputError("\n".join(lines), "package-conflict") from error
    locked: list[str] = []
    outcome = sandbox.run(images.client, image.id, ["cat", f"{_PLACE}/packages.lock"], progress=locked.append)
    if not outcome.ok or not all(map(_LOCKED.fullmatch, locked)):
        raise LabError(Fault.LAB, "bad-toolchain", f"{image.tag} holds no valid lock:\n{outcome.tail}")
    return "".join(f"{line}\n" for line in locked)
