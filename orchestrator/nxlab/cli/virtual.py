"""virtual."""

import click

from nxlab.cli import output
from nxlab.cli.common import connect, json_option, pairs
from nxlab.cli.devices import show_devices
from nxlab.documents.lab import Virtual
from nxlab.errors import InputError
from nxlab.spec.options import MAX_VIRTUAL_DEVICES


@click.group()
def virtual() -> None:
    """Virtual devices: outputs are real, times are emulated and cycles are synthetic."""


@virtual.command()
@click.argument("count", type=click.IntRange(1, MAX_VIRTUAL_DEVICES), metavar="N")
@click.option("--model", metavar="NAME", help="The phone model that they report.")
@click.option(
    "--script",
    metavar="K=V",
    multiple=True,
    help="Play seeded, scripted timings: seed, latency_ms, ms_per_megacycle, launch_noise, iteration_noise, wall_s.",
)
@json_option
def up(count: int, model: str | None, script: tuple[str, ...], as_json: bool) -> None:
    """Make sure that N virtual devices are running. They live until `nxlab virtual down`."""
    try:
        timings = {key: float(value) for key, value in pairs("--script", "KEY=NUMBER", script).items()}
    except ValueError as error:
        raise InputError(f"--script takes numbers: {error}.") from error
    output.report(connect().virtual_up(count, model, timings or None), as_json, _show)


def _show(document: Virtual) -> None:
    show_devices(document)
    output.line(
        f"By hand: adb -P {document['adb_port']} devices. Stand-in APK: {document['apk']}; layer: {document['layer']}"
    )
    output.line("They live until `nxlab virtual down`.")


@virtual.command()
@json_option
def down(as_json: bool) -> None:
    """Remove all of this lab's virtual devices."""
    output.report(connect().virtual_down(), as_json, lambda _: output.line("The virtual devices are gone."))


@virtual.command()
@click.argument("device")
@click.argument("kind")
@json_option
def fault(device: str, kind: str, as_json: bool) -> None:
    """Make DEVICE misbehave until `clear`.

    KIND is unplug, adbd-restart, freeze, reboot, hot, low-battery, disk-full, crash, hang, no-layer, empty-capture,
    wrong-output, slow=FACTOR, firmware=NAME or clear; docs/virtual-devices.md has more.
    """
    output.report(connect().virtual_fault(device, kind), as_json, show_devices)
