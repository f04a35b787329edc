"""`submit`, `compare` and `export` each start one job, and `files` lists what they would upload."""

from pathlib import Path
from typing import Any

import click

from nxlab.cli import output
from nxlab.cli.common import PATH, connect, json_option
from nxlab.cli.following import Keep, detach_option, keep_options, see_through
from nxlab.cli.options import JobCommand, one_option
from nxlab.client import Client
from nxlab.client.jobs import needs_export
from nxlab.documents import SCHEMA_VERSION
from nxlab.errors import InputError
from nxlab.limits import in_units
from nxlab.spec import measurement
from nxlab.spec.options import OF_SUBJECTS, Options, Subject, split
from nxlab.spec.rows import Place
from nxlab.workloads.formats import MODEL_SUFFIXES
from nxlab.workloads.sources import gather, is_model

_PER_SIDE = {key: option.flag for key, option in OF_SUBJECTS.items() if option.per_side}


@click.command(
    cls=JobCommand,
    place=Place.SUBMIT,
    help=f"""Run PATH on devices, and report latency, NX cycles and the output check.

    PATH is a workload folder, a scenario.json, a .vgf, a model ({MODEL_SUFFIXES}), a published NAME@TAG
    or a job's id. A Python file's build() returns (module, example_inputs).
    """,
)
@click.argument("path")
@detach_option
@keep_options
def submit(path: str, **given: Any) -> int:
    keep, client = keep_of(given), connect()
    (subject,) = subjects_of(client, [path], given)
    keep.require_free(client, [subject])
    return see_through(client, lambda: client.submit(subject, **job_options(given)), keep)


@click.command(cls=JobCommand, place=Place.COMPARE)
@click.argument("a")
@click.argument("b", required=False)
@detach_option
@keep_options
def compare(a: str, b: str | None, **given: Any) -> int:
    """Run A and B interleaved on one phone of each model, and give a verdict on latency, cycles and scores.

    A and B are what `submit` takes. Give --backend, --threads, --precision, --toolchain or --runner twice for A's
    and then B's; B may then be left out.
    """
    if b is None and not any(len(given[key] or ()) == 2 for key in _PER_SIDE):
        *others, last = _PER_SIDE.values()
        raise InputError(f"Give B too, or give {', '.join(others)} or {last} twice to compare A with itself.")
    keep, client = keep_of(given), connect()
    first, second = subjects_of(client, [a, b or a], given)
    keep.require_free(client, [first, second])
    return see_through(client, lambda: client.compare(first, second, **job_options(given)), keep)


@click.command(
    cls=JobCommand,
    place=Place.EXPORT,
    help=f"Turn MODEL ({MODEL_SUFFIXES}), or a scenario with models, into a ready workload. It uses no device.",
)
@click.argument("model")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="The workload's folder.")
@json_option
def export(model: str, out: Path, as_json: bool, **given: Any) -> int:
    variation, options = split(given)
    keep, client = Keep(as_json, out), connect()
    subject = client.subject(model, **variation)
    keep.require_free(client, [subject], exporting=True)
    return see_through(client, lambda: client.export(subject, **options), keep)


def keep_of(given: dict[str, Any]) -> Keep:
    return Keep(**{key: given.pop(key) for key in ("as_json", "out", "junit", "markdown", "detach")})


def subjects_of(client: Client, sources: list[str], given: dict[str, Any], **more: Any) -> list[Subject]:
    """Uploads each source with those of the subject's options in `given` that are meant for it."""
    variation, _ = split(given)
    per_side = {key: variation.pop(key) for key in _PER_SIDE if key in variation}
    for key, values in per_side.items():
        if len(values) > len(sources):
            most = "twice" if sources[1:] else "once"
            raise InputError(f"{_PER_SIDE[key]} is given {len(values)} times. Give it at most {most}.")
    # In `compare nss@main model.py --precision int8`, only the model is exported.
    exporting = measurement.changing(variation, "export")
    shared = {key: value for key, value in variation.items() if key not in exporting} | more
    models = [source for source in sources if is_model(Path(source))] or sources
    subjects = [client.subject(one, **shared, **(exporting if one in models else {})) for one in sources]
    for key, values in per_side.items():
        takers = subjects
        if len(values) == 1 and OF_SUBJECTS[key].changes == "export":
            takers = [subject for subject in subjects if needs_export(subject)] or subjects
        for subject, value in zip(takers, values * len(takers), strict=False):
            subject[key] = value  # type: ignore[literal-required]
    return subjects


def job_options(given: dict[str, Any]) -> Options:
    return split(given)[1]


def _show_files(document: dict[str, Any]) -> None:
    output.table(["file", ">size"], [[one["path"], in_units(one["size"])] for one in document["files"]])
    for one in document["left_out"]:
        output.line(f"left out: {one['path']}, as {one['reason']}")


@click.command()
@click.argument("path")
@one_option("params")
@json_option
def files(path: str, params: dict[str, Any] | None, as_json: bool) -> None:
    """List what `submit PATH` would upload. It sends nothing, and needs no lab."""
    source = gather(Path(path), params)
    document = {
        "schema_version": SCHEMA_VERSION,
        "entry": source.entry,
        "files": [{"path": key, "size": file.stat().st_size} for key, file in source.files.items()],
        "left_out": [{"path": key, "reason": why} for key, why in source.left_out.items()],
    }
    output.report(document, as_json, _show_files)
