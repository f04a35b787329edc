"""Reads a pip requirements file, as far as nxlab follows one. It runs in the client."""

import re
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_text

MAX_REQUIREMENTS = 500
_MAX_FILES = 20
_MAX_CHARS = 200
_SAFE = re.compile(r"""[\w .,;'"<>=!~()\[\]*+-]+""", re.ASCII)
_ARCHIVE = re.compile(r"[\w.-]+\.(whl|zip|tar\.\w+|tgz|tar)", re.IGNORECASE)
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
# The lab's own index is used, and the project itself is uploaded with the model.
_SKIPPED = re.compile(
    r"((-e|--editable) *)?\./?(\[.*\])?|(-i|-f|--(extra-)?index-url|--find-links|--trusted-host)[ =].*"
    r"|--(prefer-binary|only-binary.*|require-hashes)"
)


def is_plain(requirement: str) -> bool:
    """A plain requirement is a name with any extras, versions and markers, but no address, path or option."""
    from packaging.requirements import InvalidRequirement, Requirement  # most submissions have none

    # pip reads what follows " -" as options, and a marker's quoted text may hold anything.
    if len(requirement) > _MAX_CHARS or not _SAFE.fullmatch(requirement) or " -" in requirement:
        return False
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        return False
    return not (parsed.url or _ARCHIVE.fullmatch(parsed.name))


def read(path: Path) -> list[str]:
    found: list[str] = []
    files = [path]
    for file in files:
        text, pending = read_text(file, str(file), limits.MAX_TEXT_BYTES), ""
        for number, raw in enumerate([*text.splitlines(), ""], 1):
            pending += re.split(r"(?:^|\s)#", raw)[0].rstrip()
            if pending.endswith("\\"):
                pending = pending[:-1]
                continue
            line, pending = " ".join(pending.partition("--hash")[0].split()), ""
            if (include := _INCLUDE.fullmatch(line)) and line.isprintable():
                files += [other] if (other := file.parent / include[1].strip("\"'")) not in files else []
                if len(files) > _MAX_FILES:
                    raise InputError(f"{path} includes more than {_MAX_FILES} files. Write them as one.")
            elif is_plain(line):
                found.append(line)
            elif line and not _SKIPPED.fullmatch(line):
                raise InputError(
                    f"{file}, line {number}, is not a package such as timm or timm==1.0.22. For an address, a"
                    " path or a pip option, the lab needs a toolchain with its own Dockerfile."
                )
    if len(found) > MAX_REQUIREMENTS:
        raise InputError(f"{path} names over {MAX_REQUIREMENTS} packages. Keep those that the model imports.")
    return list(dict.fromkeys(found))
