"""Tells a report that nxlab wrote from a file of the user's, which is never replaced."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from nxlab.errors import InputError

_START_BYTES = 64 * 1024
# How each kind of report begins, in this release and in earlier ones.
_REPORTS = (
    rb"### nxlab: ",
    rb'(<\?xml [^>]*>\s*)?<testsuites>\s*<testsuite name="nxlab ',
    rb"<!doctype html>\s.*?<header><nav>\s*<b><span>nx</span>lab</b>",
    rb'(\xef\xbb\xbf)?"measured_at","suite","name","variant",',
    rb'(\xef\xbb\xbf)?"[^\n]*,"job","state","device","device_model","virtual",',
)
_OF_A_BUNDLE = {"manifest.json", "checks.json"}


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    return any(re.match(pattern, start, re.DOTALL) for pattern in _REPORTS)


def is_bundle(path: Path) -> bool:
    import zipfile  # every command loads this module, and few need it

    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()) >= _OF_A_BUNDLE
    except zipfile.BadZipFile:
        return False


def require_replaceable(path: Path, is_own: Callable[[Path], bool] = is_report) -> None:
    """Refuses a file that nxlab did not write. An empty file has nothing to lose."""
    if path.is_file() and path.stat().st_size and not (os.access(path, os.R_OK) and is_own(path)):
        raise in_the_way(path)


def in_the_way(path: Path, more: str = "") -> InputError:
    return InputError(
        f"{path} is in the way: nxlab did not write it, or it has been changed since. Nothing was replaced."
        f" Move it, or choose another place.{more}",
        "file-exists",
    )
