"""Fleet health. Here and elsewhere, `max by` joins the equal answers of several workers."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from . import frame
from .panels import graph, number, stacked, timeline

STATES = {
    "idle": "green",
    "busy": "blue",
    "reserved": "purple",
    "in-use-elsewhere": "light-purple",
    "drained": "light-yellow",
    "held": "yellow",
    "needs-attention": "orange",
    "quarantined": "red",
    "offline": "gray",
}
_CHOSEN = 'host=~"$host", device_model=~"$device_model"'
_DEVICE = "{{device}} ({{kind}})"


def _per_device(metric: str) -> dict[str, str]:
    return {_DEVICE: f"max by (device, kind) ({metric}{{{_CHOSEN}}})"}


def _devices(states: str) -> str:
    return f'sum(max by (state, virtual) (nxlab_devices{{state=~"{states}"}}))'


def build() -> Dashboard:
    page = frame.lab_page("The fleet in nxlab", "/")
    numbered_state = " or ".join(
        f'{n} * nxlab_device_state{{{_CHOSEN}, state="{state}"}}' for n, state in enumerate(STATES)
    )
    totals = [
        number(
            "Working",
            "Devices that are idle or busy, in the whole lab.",
            "short",
            _devices("idle|busy"),
            page,
        ),
        number(
            "Need a person",
            "Devices that are quarantined or need attention. The lab's page gives each one's cure.",
            "short",
            _devices("quarantined|needs-attention"),
            page,
            red_from=1,
        ),
        number("Held", "Devices waiting to cool, charge or be checked.", "short", _devices("held"), page),
        number(
            "Offline", "Known devices that do not answer.", "short", _devices("offline"), page, red_from=1
        ),
        number(
            "Hosts down",
            "Hosts whose adb server does not answer.",
            "short",
            "sum(1 - max by (host) (nxlab_host_up))",
            page,
            red_from=1,
        ),
        number(
            "Free disk",
            "On the fuller of the lab's file systems.",
            "bytes",
            "min(nxlab_disk_free_bytes)",
            page,
        ),
    ]
    states = timeline(
        "Device state",
        "What each device was doing, as seen at each scrape.",
        _DEVICE,
        f"max by (device, kind) ({numbered_state})",
        STATES,
        page,
    )
    by_state = graph(
        "Devices by state",
        "The whole lab, virtual devices included.",
        "short",
        {"{{state}}": "sum by (state) (max by (state, virtual) (nxlab_devices))"},
        page,
    )
    hosts = timeline(
        "Hosts",
        "Whether each host's adb server answers.",
        "{{host}}",
        'max by (host) (nxlab_host_up{host=~"$host"})',
        {"down": "red", "up": "green"},
        page,
    )
    readings = [
        graph(
            "Temperature",
            "At each device's last probe. One with no readable sensor has no line.",
            "celsius",
            _per_device("nxlab_device_temperature_celsius"),
            page,
        ),
        graph(
            "Battery",
            "At each device's last probe. A low one is held back until it has charged.",
            "percentunit",
            _per_device("nxlab_device_battery_ratio"),
            page,
        )
        .min(0)
        .max(1),
    ]
    loads = [
        graph(
            "Time busy",
            "The share of the last half hour for which each device was leased to jobs.",
            "percentunit",
            {_DEVICE: f"max by (device, kind) (rate(nxlab_device_busy_seconds_total{{{_CHOSEN}}}[30m]))"},
            page,
        ).min(0),
        graph(
            "Free storage",
            "At each device's last probe.",
            "bytes",
            _per_device("nxlab_device_storage_free_bytes"),
            page,
        ).min(0),
    ]
    return frame.dashboard(
        "fleet",
        "Fleet health",
        "Which devices and hosts can work, and why the others cannot.",
        since="6h",
        page=page,
        variables=[
            frame.any_of("host", "Host", "nxlab_host_up"),
            frame.any_of("device_model", "Phone model", 'nxlab_device_state{host=~"$host"}'),
        ],
        rows=[
            (4, totals),
            (10, [states]),
            (8, [stacked(by_state, STATES), hosts]),
            (8, readings),
            (8, loads),
        ],
    )
