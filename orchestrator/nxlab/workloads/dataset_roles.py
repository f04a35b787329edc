"""Reads dataset.toml, which says what each part of a capture is to the model. It also runs in the client."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean, read_text
from nxlab.workloads.folders import suffix

FILE = "dataset.toml"
CUTS = "cuts"  # a tensor that is not zero at each frame that starts anew
EXAMPLE = 'input_0 = "x2/color"'


def read(path: Path, name: str) -> dict[str, str]:
    """Returns the folder, or the tensor's name, of each role."""
    try:
        document = tomllib.loads(read_text(path, name, limits.MAX_TEXT_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}. Write lines such as {EXAMPLE}.") from None
    if wrong := [
        role for role, source in document.items() if not (isinstance(source, str) and source.strip("./"))
    ]:
        raise InputError(f"In {name}, {wrong[0]} should name a folder or a tensor, as in {EXAMPLE}.")
    return {role: PurePosixPath(source.replace("\\", "/")).as_posix() for role, source in document.items()}


def files_of(roles: Mapping[str, str], keys: Iterable[str], name: str) -> dict[str, list[str]]:
    """Returns the files under each role's folder. It is empty where the roles name tensors instead."""
    keys = list(keys)
    found = {role: [key for key in keys if key.startswith(f"{source}/")] for role, source in roles.items()}
    if not any(found.values()) and any(suffix(key) == ".safetensors" for key in keys):
        return {}
    folders = sorted({str(folder) for key in keys for folder in PurePosixPath(key).parents})
    for role, own in found.items():
        if not own:
            hint = did_you_mean(roles[role], folders)
            raise InputError(f"In {name}, {role} is {roles[role]!r}, but no such folder holds frames.{hint}")
    return found
