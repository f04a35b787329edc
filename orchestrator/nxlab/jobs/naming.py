"""What a job and its sides are called, and how a job is found by what people call it."""

import json
from collections.abc import Sequence

from nxlab.errors import InputError
from nxlab.store import jobs
from nxlab.store.database import Connection
from nxlab.store.records import JobRecord, Side


def titles(sides: Sequence[Side]) -> list[str]:
    """Sides of one name are told apart by what was asked of them differently, or else as A and B."""
    if len({side.name for side in sides}) == len(sides):
        return [side.name for side in sides]
    asked = [_choices(side) for side in sides]
    differing = [key for key in asked[0] | asked[1] if asked[0].get(key) != asked[1].get(key)]
    return [
        f"{side.name} ({', '.join(choices.get(key, f'default {key}') for key in differing) or letter})"
        for side, choices, letter in zip(sides, asked, "AB", strict=True)
    ]


def _choices(side: Side) -> dict[str, str]:
    subject = side.subject
    named = {key: subject.get(key) for key in ("precision", "toolchain", "runner")}
    return {
        "backend": side.backend,
        "source": f"job {subject['job']}" if "job" in subject else "uploaded",
        **({"shape": " ".join(shapes)} if (shapes := subject.get("shapes")) else {}),
        **({"layers": " ".join(layers)} if (layers := subject.get("layer_precision")) else {}),
        **{key: str(value) for key, value in named.items() if value},
        **{key: f"{key}={json.dumps(value)}" for key, value in subject.get("params", {}).items()},
    }


def job_called(connection: Connection, name: str) -> JobRecord:
    """Finds a job by its id, or by the start of it."""
    prefix = name.lower()
    found = jobs.starting_with(connection, prefix) if prefix.isascii() and prefix.isalnum() else []
    if len(found) > 1:
        raise InputError(f"Several jobs start with {name!r}. Give more of the id.")
    if not found:
        raise InputError(f"There is no job {name!r}. `nxlab jobs` lists them.", "not-found")
    return found[0]
