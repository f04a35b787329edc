"""Tells which confirmed changes have one cause, and so make one incident with one alert."""

from collections.abc import Collection
from typing import NamedTuple

from nxlab.documents.nightly import Cause
from nxlab.stats.baseline import Provenance


class Origin(NamedTuple):
    """An origin is a cause that several series can have in common."""

    cause: Cause
    subject: str  # the phone, or the new version; empty for the environment


def origin(causes: Collection[Cause], phone: str, now: Provenance) -> Origin | None:
    """A change for which its own model may be to blame has none, so that no incident can hide it."""
    subjects: dict[Cause, str | None] = {
        "toolchain": now.toolchain,
        "runner": now.runner,
        "firmware": now.firmware,
        "conditions": now.conditions,
        "environment": "",
        "phone": phone,
    }
    found = (Origin(cause, subject or "") for cause, subject in subjects.items() if cause in causes)
    return None if "model" in causes else next(found, None)
