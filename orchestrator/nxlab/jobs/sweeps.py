"""Sweeps. One is nothing but the jobs that name it as their parent."""

import hashlib
import itertools
import json
import math
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, cast

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_document
from nxlab.documents.jobs import UNFINISHED, JobState
from nxlab.documents.sweeps import (
    MAX_VARIANTS,
    PARAM_PREFIX,
    PLAIN_KEYS,
    SWEEP_PREFIX,
    Sweep,
    SweepRequest,
    SweepRow,
    Variant,
)
from nxlab.errors import InputError, LabError
from nxlab.jobs import views
from nxlab.jobs.submit.submission import Submissions
from nxlab.limits import MAX_THREADS
from nxlab.report import sweep_table
from nxlab.spec.options import Options, Subject
from nxlab.store import enums, jobs
from nxlab.store.database import Connection
from nxlab.store.records import JobHead, Sender, Side
from nxlab.userfiles import did_you_mean

_ID = re.compile(SWEEP_PREFIX + "[0-9a-f]{10}")
_MAX_NAME_CHARS = 1000


def submit(submissions: Submissions, request: SweepRequest, user: str) -> str:
    """Returns the sweep's id. A refused variant becomes a job in error; if all are, the sweep is refused."""
    given = request.get("options", {})
    variants = _variants(request["vary"], request["subject"])
    if "publish" in given:
        raise InputError("A sweep publishes nothing. Submit the variant that you choose, with --publish.")
    seed = json.dumps([user, request.get("request_id") or secrets.token_hex(16)])
    sweep_id = SWEEP_PREFIX + hashlib.sha256(seed.encode()).hexdigest()[:10]
    name = given.get("name") or _name(request["subject"])
    labels = {**given.get("labels", {}), "sweep": sweep_id, "varies": json.dumps(list(request["vary"]))}
    refused: list[tuple[Sender, str, Subject, Options, LabError]] = []
    for number, variant in enumerate(variants):
        subject, key = _varied(request["subject"], variant), _key(sweep_id, number)
        options: Options = {**given, "name": (name + _suffix(variant))[:_MAX_NAME_CHARS], "labels": labels}
        options.setdefault("each", "model")
        sender = Sender(user=user, role="variant", parent=sweep_id, position=number, variant=variant)
        try:
            submissions.submit_as({"subjects": [subject], "options": options}, sender, key)
        except LabError as error:
            refused.append((sender, key, subject, options, error))
    if len(refused) == len(variants):
        raise refused[0][-1]
    with submissions.database.write() as connection:
        for sender, key, subject, options, why in refused:
            if not jobs.id_of_request(connection, key):
                transitions = submissions.transitions
                job = transitions.create(connection, "run", [Side(name, subject, None)], options, sender, key)
                transitions.end_job(connection, job.id, enums.JobState.ERROR, error_document(why))
    return sweep_id


def document(connection: Connection, sweep_id: str) -> Sweep:
    if not (found := jobs.variants_of(connection, sweep_id) if _ID.fullmatch(sweep_id) else []):
        raise InputError(f"There is no sweep {sweep_id!r}. A job's label `sweep` names its own.", "not-found")
    rows: list[SweepRow] = [
        {"variant": job.variant or {}, "job": views.document(connection, job)} for job in found
    ]
    return {
        "schema_version": SCHEMA_VERSION,
        "id": sweep_id,
        "name": name_of(found[0]),
        "user": found[0].user,
        "state": _state({row["job"]["state"] for row in rows}),
        "rows": rows,
        "results": sweep_table.results(rows),
    }


def name_of(variant: JobHead) -> str:
    """Gives the name of a variant's sweep."""
    return variant.name.removesuffix(_suffix(variant.variant or {}))


def _key(sweep_id: str, number: int) -> str:
    """Makes a variant's request key. It cannot equal a user's, as no user's name holds a slash."""
    return json.dumps(["/sweeps", f"{sweep_id}/{number}"])


def _state(states: set[JobState]) -> JobState:
    if not states.isdisjoint(UNFINISHED):
        return "queued" if states == {"queued"} else "running"
    if "failed" in states:
        return "failed"
    if "cancelled" in states:
        return "cancelled"
    return "passed" if states == {"passed"} else "error" if states == {"error"} else "partial"


def _name(subject: Subject) -> str:
    if "upload" in subject:
        return subject["upload"]["name"]
    return subject.get("published") or f"job {subject.get('job')}"


def _suffix(variant: Variant) -> str:
    return f" ({sweep_table.variant_name(variant)})"


def _variants(vary: Mapping[str, Sequence[Any]], subject: Subject) -> list[Variant]:
    for key, values in vary.items():
        _check(key, values, subject)
    if (count := math.prod(map(len, vary.values()))) > MAX_VARIANTS:
        raise InputError(f"That is {count:,} variants, and the limit is {MAX_VARIANTS}. Vary less at once.")
    return [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]


def _check(key: str, values: Sequence[Any], subject: Subject) -> None:
    param = key.removeprefix(PARAM_PREFIX) if key.startswith(PARAM_PREFIX) else None
    if not param and key not in PLAIN_KEYS:
        hint = (
            did_you_mean(key, PLAIN_KEYS)
            or f" For a keyword of build(), write {PARAM_PREFIX}{key or 'NAME'}."
        )
        raise InputError(
            f"--vary cannot vary {key!r}.{hint} The keys are {', '.join(PLAIN_KEYS)} and param.NAME."
        )
    if param in subject.get("params", {}) or key in subject:
        raise InputError(f"{key} is both given and varied. Leave out --{f'param {param}' if param else key}.")
    if len({json.dumps(value) for value in values}) < len(values):
        raise InputError(f"--vary gives {key} the same value twice. Keep one.")
    for value in () if param else values:
        if key == "threads":
            if not (re.fullmatch("[0-9]{1,9}", str(value)) and 1 <= int(value) <= MAX_THREADS):
                said = f"--vary threads={value!s:.80} is not a number from 1 to {MAX_THREADS}."
                raise InputError(f"{said} Give --vary once for each value.")
            continue
        if not (isinstance(value, str) and value.isprintable() and 0 < len(value) <= _MAX_NAME_CHARS):
            raise InputError(f"--vary {key} takes one line of text for a value, not {value!r:.80}.")
        if (choices := PLAIN_KEYS[key].choices) and value not in choices:
            raise InputError(
                f"--vary {key}={value} is not one of {', '.join(choices)}. Give --vary once for each value."
            )


def _varied(subject: Subject, variant: Variant) -> Subject:
    result: dict[str, Any] = dict(subject)
    for key, value in variant.items():
        if key == "threads":
            result[key] = int(value)
        elif option := PLAIN_KEYS.get(key):
            result[option.key] = [*result.get(option.key, []), value] if option.form == "texts" else value
        else:
            result["params"] = {**result.get("params", {}), key.removeprefix(PARAM_PREFIX): value}
    return cast(Subject, result)
