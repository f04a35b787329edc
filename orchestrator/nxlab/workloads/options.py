"""Resolves --shape, --input and --replace against a scenario."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean
from nxlab.workloads.scenario import Entry


def is_input(resource: Entry) -> bool:
    """An input's values come from outside the scenario: from a file or, lacking one, as zeros."""
    fields = resource.fields
    is_unfed = fields.get("shader_access") == "readonly" and not {"dst", "memory_group"} & fields.keys()
    return resource.kind in ("tensor", "buffer", "image") and ("src" in fields or is_unfed)


def choose(word: str, candidates: Sequence[Entry], option: str, aliases: Mapping[str, str]) -> Entry:
    """Finds a resource by its uid, a VGF's name for it (`aliases`) or its file's name; "" is the only one."""
    uids = [candidate.uid for candidate in candidates]
    if not word and len(candidates) == 1:
        return candidates[0]
    for uid in (word, aliases.get(word), f"{word}_ref"):
        if uid in uids:
            return candidates[uids.index(uid)]
    by_file = [one for one in candidates if word and posixpath.basename(one.fields.get("src", "")) == word]
    if len(by_file) == 1:
        return by_file[0]
    if not candidates:
        raise InputError(f"{option}: this workload has nothing that the option could apply to.")
    listed = ", ".join(uids[:20])
    if not word:
        raise InputError(
            f"{option}: say which one is meant, as in `{option} {uids[0]}=...`. There are: {listed}."
        )
    raise InputError(
        f"{option}: nothing is called {word[:80]!r}.{did_you_mean(word, uids)} There are: {listed}."
    )


def parse_shape(written: str) -> tuple[str, tuple[int, ...]]:
    """Splits `[INPUT=]DIMS` into the input's name ("" for none) and its dimensions."""
    name, _, dims = written.rpartition("=")
    parts = re.split(r"\s*[,xX×]\s*|\s+", dims.strip().strip("[]()").strip().removesuffix(","))
    if len(parts) > limits.MAX_RANK or not all(re.fullmatch(r"[1-9][0-9]{0,11}", part) for part in parts):
        raise InputError(
            f"--shape {written[:80]!r} should be positive whole numbers, such as 1,64,64,3 or input_0=1x64x64x3."
        )
    return name.strip(), tuple(map(int, parts))
