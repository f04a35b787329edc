"""One scrape. It keeps nothing in memory, so any worker gives the same answer, before and after a restart."""

import contextlib
import shutil
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.registry import Collector

from nxlab import __version__
from nxlab.fleet import views
from nxlab.jobs.lab import Lab
from nxlab.metrics import fleet, work
from nxlab.metrics.families import gauge

MAX_DEVICES = 2000


class LabCollector(Collector):
    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    def collect(self) -> list[Metric]:
        lab = self._lab
        with lab.database.read() as connection:
            devices = views.everything(connection)
            # Past the cap, phones that were unplugged and never retired are the first to go.
            shown = sorted(devices, key=lambda row: views.state(row)[0] == "offline")[:MAX_DEVICES]
            families = [
                fleet.totals(devices),
                *fleet.per_device(connection, shown),
                *fleet.per_host(connection, devices, [one.name for one in lab.fleet.hosts if one.expected]),
                *work.collect(connection),
            ]
        return [
            gauge(
                "nxlab_build_info", "Always 1; the label is nxlab's version.", [({"version": __version__}, 1)]
            ),
            *families,
            *_disks(lab),
            gauge(
                "nxlab_metrics_dropped",
                "Devices or result series that are left out of these metrics because of a cap.",
                [({"what": "devices"}, len(devices) - len(shown))],
            ),
        ]


def _disks(lab: Lab) -> Iterator[Metric]:
    usage = []
    for folder, path in (("home", lab.home.root), ("artifacts", lab.artifacts.root)):
        with contextlib.suppress(OSError):  # a share that is away must not take every other metric with it
            usage.append(({"folder": folder}, shutil.disk_usage(path)))
    yield gauge(
        "nxlab_disk_free_bytes",
        "Free space on the file system of the lab's home and of its artifacts.",
        ((labels, disk.free) for labels, disk in usage),
    )
    yield gauge(
        "nxlab_disk_size_bytes",
        "The size of the file system of the lab's home and of its artifacts.",
        ((labels, disk.total) for labels, disk in usage),
    )
    yield gauge(
        "nxlab_disk_min_free_bytes",
        "The free space below which the lab refuses new work.",
        [({}, lab.settings.storage.min_free_mb * 1024**2)],
    )
