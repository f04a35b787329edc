"""submit, compare and export."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nxlab.cli.common import PATH, Duration, connect, json_option, pairs, together
from nxlab.cli.following import Keep, detach_option, keep_options, see_through
from nxlab.cli.params import model_options, take_model_options
from nxlab.cli.quality_options import quality_options
from nxlab.client import Client
from nxlab.client.jobs import needs_export
from nxlab.errors import InputError
from nxlab.limits import MAX_ITERATIONS, MAX_LAUNCHES, MAX_SUSTAIN_S
from nxlab.spec.options import MAX_VIRTUAL_DEVICES, Subject
from nxlab.workloads.formats import MODEL_SUFFIXES
from nxlab.workloads.sources import is_model

_PRECISION = click.Choice(["fp32", "int8", "int16"], case_sensitive=False)
_POSITIVE = click.FloatRange(0, min_open=True)
_PER_SIDE = ("precision", "toolchain", "runner")


def _sustain(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not 1 <= seconds <= MAX_SUSTAIN_S:
        raise click.BadParameter(f"It should be from 1s to {MAX_SUSTAIN_S // 3600}h.")
    return seconds


_job_options = together(
    click.option(
        "--device", metavar="SELECTOR", help="Any one device that matches, such as model=Pixel*,tag=rack1."
    ),
    click.option(
        "--each", type=click.Choice(["device", "model"]), help="Run on every match, or on one of each model."
    ),
    click.option(
        "--virtual",
        type=click.IntRange(1, MAX_VIRTUAL_DEVICES),
        metavar="N",
        help="Run on N virtual devices.",
    ),
    click.option(
        "--priority", type=click.IntRange(-100, 100), metavar="N", help="Higher runs sooner.  [default: 0]"
    ),
    click.option(
        "--queue-timeout",
        "queue_timeout_s",
        type=Duration(),
        metavar="S",
        help="Give up waiting for a device.",
    ),
    click.option(
        "--precision",
        type=_PRECISION,
        multiple=True,
        help="Quantise to this (default int8), or keep it float.",
    ),
    click.option(
        "--toolchain", metavar="NAME", multiple=True, help="Export with this image; see `nxlab images`."
    ),
    model_options,
    click.option("--runner", metavar="NAME", multiple=True, help="Use this runner, for this job only."),
    click.option(
        "--shape", "shapes", metavar="[INPUT=]DIMS", multiple=True, help="Fix a dynamic input: 1,64,64,12."
    ),
    click.option(
        "--input", "inputs", metavar="[INPUT=]FILE", multiple=True, help="Use this .npy or image as an input."
    ),
    click.option(
        "--replace", metavar="UID=FILE", multiple=True, help="Use this file for a resource of the scenario."
    ),
    click.option(
        "--launches", type=click.IntRange(1, MAX_LAUNCHES), metavar="N", help="Timed launches.  [default: 5]"
    ),
    click.option(
        "--repeat",
        type=click.IntRange(1, MAX_ITERATIONS),
        metavar="N",
        help="Timed iterations.  [default: 50]",
    ),
    click.option(
        "--warmup",
        type=click.IntRange(0, MAX_ITERATIONS),
        metavar="N",
        help="Untimed ones first.  [default: until times settle]",
    ),
    click.option(
        "--sustain",
        "sustain_s",
        type=Duration(),
        callback=_sustain,
        metavar="TIME",
        help="Run this long with no cooling, such as 20m; latency is then the worst window's.",
    ),
    click.option("--timeout", "timeout_s", type=Duration(), metavar="S", help="Per launch.  [default: 600]"),
    click.option("--no-capture", is_flag=True, help="Take timings only."),
    click.option(
        "--statistics-mode", type=click.IntRange(0, 1), metavar="0|1", help="The counter set.  [default: 1]"
    ),
    click.option(
        "--mlia/--no-mlia", default=None, help="Always, or never, confirm cycles with MLIA.  [default: once]"
    ),
    click.option("--require-check", is_flag=True, help="Fail if an output has nothing to check it against."),
    click.option(
        "--timing-only",
        is_flag=True,
        default=None,
        help="Do not judge quality. The result, and any name that it is published under, say so.",
    ),
    click.option(
        "--max-latency", "max_latency_ms", type=_POSITIVE, metavar="MS", help="Fail above this median."
    ),
    quality_options,
    click.option("--name", metavar="NAME", help="The job's name."),
    click.option(
        "--label", "labels", metavar="K=V", multiple=True, help="Keep this with the job, such as commit=1a2b."
    ),
    detach_option,
    keep_options,
)


@click.command(
    help=f"""Run PATH on devices, and report latency, NX cycles and the output check.

    PATH is a workload folder, a scenario.json, a .vgf, a model ({MODEL_SUFFIXES}), a published NAME@TAG
    or a job's id. A Python file's build() returns (module, example_inputs).
    """
)
@click.argument("path")
@_job_options
@click.option(
    "--publish", metavar="TAG", help="If it passes, publish the workload as NAME@TAG and track its results."
)
def submit(path: str, **given: Any) -> int:
    keep, client = keep_of(given), connect()
    (subject,) = subjects_of(client, [path], given)
    keep.require_free(client, [subject])
    return see_through(client, lambda: client.submit(subject, **job_options(given)), keep)


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@_job_options
@click.option(
    "--min-effect",
    "min_effect_percent",
    type=click.FloatRange(0, 50, min_open=True),
    metavar="PERCENT",
    help="The least change that matters.  [default: 2]",
)
@click.option(
    "--max-launches",
    type=click.IntRange(1, MAX_LAUNCHES),
    metavar="N",
    help="Per side.  [default: as many as the noise needs]",
)
@click.option(
    "--max-time", "max_time_s", type=Duration(), metavar="TIME", help="On each phone.  [default: 30m]"
)
def compare(a: str, b: str | None, **given: Any) -> int:
    """Run A and B interleaved on one phone of each model, and give a verdict on latency, cycles and scores.

    A and B are what `submit` takes. Give --toolchain, --runner or --precision twice for A's and then B's; B may
    then be left out. --launches is the least number per side.
    """
    if b is None and not any(len(given[option]) == 2 for option in _PER_SIDE):
        raise InputError(
            "Give B too, or give --toolchain, --runner or --precision twice to compare A with itself."
        )
    keep, client = keep_of(given), connect()
    first, second = subjects_of(client, [a, b or a], given)
    keep.require_free(client, [first, second])
    return see_through(client, lambda: client.compare(first, second, **job_options(given)), keep)


@click.command(help=f"Turn MODEL ({MODEL_SUFFIXES}) into a ready workload. It uses no device.")
@click.argument("model")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="The workload's folder.")
@click.option("--precision", type=_PRECISION, help="Quantise to this (default int8), or keep it float.")
@click.option("--toolchain", metavar="NAME", help="Export with this image; see `nxlab images`.")
@click.option(
    "--validate", is_flag=True, help="Run the .pte on ExecuTorch's VGF runtime and check it against PyTorch."
)
@model_options
@click.option("--shape", "shapes", metavar="[INPUT=]DIMS", multiple=True, help="Fix an open dimension.")
@click.option("--dataset", metavar="PATH", help="Calibrate on the part of this data set that `submit` would.")
@click.option("--feed", metavar="OUTPUT=INPUT", multiple=True, help="Carry this output into the next sample.")
@json_option
def export(model: str, out: Path, validate: bool, as_json: bool, **variation: Any) -> int:
    variation.update(take_model_options(variation))
    keep, client = Keep(as_json, out), connect()
    subject = client.subject(model, **variation)
    keep.require_free(client, [subject], exporting=True)
    return see_through(client, lambda: client.export(subject, validate=validate), keep)


def keep_of(given: dict[str, Any]) -> Keep:
    return Keep(**{key: given.pop(key) for key in ("as_json", "out", "junit", "markdown", "detach")})


def subjects_of(client: Client, sources: list[str], given: dict[str, Any], **more: Any) -> list[Subject]:
    """Takes the options that describe a subject out of `given`."""
    per_side = {option: given.pop(option) for option in _PER_SIDE}
    for option, values in per_side.items():
        if len(values) > len(sources):
            raise InputError(
                f"--{option} is given {len(values)} times. Give it at most {'twice' if sources[1:] else 'once'}."
            )
    shared = {
        "shapes": given.pop("shapes"),
        "inputs": _inputs(given.pop("inputs")),
        "replace": pairs("--replace", "UID=FILE", given.pop("replace")),
        "dataset": given.pop("dataset"),
        "feed": given.pop("feed"),
        **more,
    }
    building = take_model_options(given)
    models = [source for source in sources if is_model(Path(source))] or sources
    subjects = [client.subject(one, **shared, **(building if one in models else {})) for one in sources]
    for option, values in per_side.items():
        takers = subjects
        if len(values) == 1 and option != "runner":
            # In `compare nss@main model.py --precision int8`, only the model is exported.
            takers = [subject for subject in subjects if needs_export(subject)] or subjects
        for subject, value in zip(takers, values * len(takers), strict=False):
            subject[option] = value  # type: ignore[literal-required]
    return subjects


def _inputs(given: Sequence[str]) -> dict[str, str]:
    # A file's name may hold = too.
    bare = {item for item in given if os.path.exists(item) or "=" not in item}
    if len(bare) > 1:
        raise InputError("With several --input, say which input each file is for: --input INPUT=FILE.")
    named = pairs("--input", "[INPUT=]FILE", [item for item in given if item not in bare])
    return {uid.strip(): path for uid, path in named.items()} | ({"": bare.pop()} if bare else {})


def job_options(given: dict[str, Any]) -> Any:
    given["capture"] = not given.pop("no_capture")
    for key in ("scores", "require_scores"):
        given[key] = list(given[key]) or None
    given["labels"] = pairs("--label", "KEY=VALUE", given["labels"])
    return given
