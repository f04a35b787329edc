"""Finds the models among a scenario's graphs, and names their includes. Standard library only."""

import re

from nxlab.workloads.folders import suffix
from nxlab.workloads.formats import format_of
from nxlab.workloads.scenario import Scenario

# In an upload, all that a model needs lies below UPLOADED/SRC/. A model's export is then cached whatever else changes.
UPLOADED = "nxlab-models"


def split_src(src: str) -> tuple[str, str | None]:
    """Splits `model.py:function` into its two parts."""
    name, _, function = src.rpartition(":")
    return (name, function) if suffix(name) == ".py" and function.isidentifier() else (src, None)


def names_a_model(src: str) -> bool:
    return format_of(split_src(src)[0]) is not None


def models_of(scenario: Scenario) -> dict[str, str]:
    """Gives the clean `src` of each graph that is a model, by uid."""
    graphs = (one for one in scenario.resources.values() if one.kind == "graph")
    return {one.uid: src for one in graphs if (src := one.path("src")) and names_a_model(src)}


def identifier(uid: str) -> str:
    """Spells a uid so that GLSL, C and any file system take it."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", uid[:80]).strip("_")
    return word if word[:1].isalpha() else f"n{word}"


def include_of(uid: str) -> str:
    return f"{uid if re.fullmatch(r'[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}', uid) else identifier(uid)}.glsl"
