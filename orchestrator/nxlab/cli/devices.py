"""These commands list and manage devices, hosts and virtual devices."""

import click

from nxlab.cli import output
from nxlab.cli.common import Duration, connect, json_option, pairs, runs_alone
from nxlab.documents.lab import Device, Devices, Hosts, Virtual
from nxlab.errors import InputError
from nxlab.spec.options import MAX_VIRTUAL_DEVICES

_reason_option = click.option("--reason", help="Shown to whoever waits for it.")


def show_devices(document: Devices) -> None:
    if document["devices"]:
        headers = [
            "device",
            "state",
            "model",
            "NX",
            "kind",
            "host",
            ">battery",
            ">temp",
            "tags",
            "holder or reason",
        ]
        output.table(headers, map(_row, document["devices"]))


def _row(device: Device) -> list[output.Cell]:
    battery, temperature, held = device["battery_percent"], device["temperature_c"], device["reservation"]
    about = [device["holder"], f"reservation {held['id']}" if held else None, device["reason"]]
    return [
        device["id"],
        output.state(device["state"]),
        device["model"] or "?",
        {True: "yes", False: "no", None: "?"}[device["nx"]] if device["kind"] != "host" else "-",
        device["kind"],
        device["host"],
        "-" if battery is None else f"{battery} %",
        "-" if temperature is None else f"{temperature:.0f} °C",
        ",".join(device["tags"]),
        "; ".join(part for part in about if part),
    ]


@click.group(invoke_without_command=True)
@click.option("--device", "selector", metavar="SELECTOR", help="Only those that match.")
@json_option
@click.pass_context
def devices(context: click.Context, selector: str | None, as_json: bool) -> None:
    """List the lab's devices, each with its state, reason and holder."""
    if runs_alone(context, as_json):
        document = connect().devices(selector, refresh=True)
        output.report(document, as_json, show_devices)
        if selector is None and all(device["kind"] == "host" for device in document["devices"]):
            output.note("No phone found. Connect one with USB debugging on, or run `nxlab virtual up 2`.")


@devices.command()
@click.argument("device")
@click.argument("tags", nargs=-1, required=True)
@click.option("--remove", is_flag=True, help="Take the tags off.")
@json_option
def tag(device: str, tags: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """Give DEVICE tags, for selectors such as tag=rack1."""
    output.report(connect().tag(device, *(((), tags) if remove else (tags, ()))), as_json, show_devices)


@devices.command()
@click.argument("device")
@_reason_option
@json_option
def drain(device: str, reason: str | None, as_json: bool) -> None:
    """Start no more runs on DEVICE."""
    output.report(connect().drain(device, reason), as_json, show_devices)


@devices.command()
@click.argument("device")
@json_option
def resume(device: str, as_json: bool) -> None:
    """Return a drained, quarantined or mended DEVICE to work."""
    output.report(connect().resume(device), as_json, show_devices)


@devices.command()
@click.argument("device")
@json_option
def remove(device: str, as_json: bool) -> None:
    """Forget a DEVICE that has left the lab. Its results are kept."""
    output.report(connect().remove_device(device), as_json, lambda _: output.line(f"Removed {device}."))


@devices.command()
@click.argument("device")
@click.option(
    "--for", "seconds", type=Duration(), default="30m", show_default=True, help="Then it lapses by itself."
)
@json_option
def reserve(device: str, seconds: float, as_json: bool) -> None:
    """Keep DEVICE (an id or a selector) for work by hand. Its settings are put back afterwards."""
    document = connect().reserve(device, seconds)
    output.report(document, as_json, show_devices)
    for reserved in document["devices"]:
        if held := reserved["reservation"]:
            output.note(
                f"Its adb serial is {reserved['serial']}. When you are done: nxlab devices release {held['id']}"
            )


@devices.command()
@click.argument("reservation")
@json_option
def release(reservation: str, as_json: bool) -> None:
    """End a RESERVATION, named by the id that `reserve` gave."""
    output.report(connect().release(reservation), as_json, show_devices)


def _show_hosts(document: Hosts) -> None:
    rows = [
        [host["name"], output.state(host["state"]), str(host["devices"]), host["reason"]]
        for host in document["hosts"]
    ]
    output.table(["host", "state", ">devices", "reason"], rows)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def hosts(context: click.Context, as_json: bool) -> None:
    """List the machines that devices are on. Remote ones are named in lab.toml."""
    if runs_alone(context, as_json):
        output.report(connect().hosts(refresh=True), as_json, _show_hosts)


@hosts.command("drain")
@click.argument("host")
@_reason_option
@json_option
def drain_host(host: str, reason: str | None, as_json: bool) -> None:
    """Start no more runs on any device of HOST."""
    output.report(connect().drain_host(host, reason), as_json, _show_hosts)


@hosts.command("resume")
@click.argument("host")
@json_option
def resume_host(host: str, as_json: bool) -> None:
    """Return HOST to work."""
    output.report(connect().resume_host(host), as_json, _show_hosts)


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
    output.report(connect().virtual_up(count, model, timings or None), as_json, _show_virtual)


def _show_virtual(document: Virtual) -> None:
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
    wrong-output, slow=FACTOR, firmware=NAME or clear; docs/lab/virtual-devices.md has more.
    """
    output.report(connect().virtual_fault(device, kind), as_json, show_devices)
