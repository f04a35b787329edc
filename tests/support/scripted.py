"""A lab's own virtual devices with scripted timings, seen from the lab and from inside."""

from nxlab.fleet.virtual.pool import VirtualPool
from nxlab.home import bundled
from support.images import lab_images
from support.virtual import Phone, wait_until

SHARPEN = bundled("examples") / "sharpen"
SETTINGS = "[phones]\ncooling_s = 5\n"
QUICK = {"launches": 2, "repeat": 3, "warmup": 1, "mlia": False}
QUICK_FLAGS = ["--launches", 2, "--repeat", 3, "--warmup", 1, "--no-mlia"]


class Scripted:
    def __init__(self, lab, count):
        self.lab, self._count, self._faulty, self._script = lab, count, set(), None
        self.script()
        pool = VirtualPool(lab.home / "virtual", lab_images())
        self.phones = {device.hardware_id: Phone(pool, device) for device in pool.list()}
        self.ids = sorted(self.phones)

    def script(self, **timings):
        if timings != self._script:
            given = {key: value for key, value in {"latency_ms": 2, **timings}.items() if value is not None}
            self.lab.client.virtual_up(self._count, script=given)
            self._script = timings

    def fault(self, device, *kinds):
        self._faulty.add(device)
        for kind in kinds:
            self.lab.client.virtual_fault(device, kind)

    def reset(self):
        client = self.lab.client
        for state in ("queued", "running"):
            for job in client.jobs(100, state=state)["jobs"]:
                client.wait(client.cancel(job["id"])["id"])
        while self._faulty:
            client.virtual_fault(self._faulty.pop(), "clear")
        self.script()
        for device in self.ids:
            client.resume(device)
        self.until(*self.ids, state="idle")

    def until(self, *devices, state):
        wait_until(lambda: all(self.lab.device(device)["state"] == state for device in devices))

    def until_launching(self, device):
        """Returns once the runner is running there."""
        wait_until(lambda: any(launch["outcome"] == "running" for launch in self.phones[device].launches()))

    def owned_state(self):
        """What belongs to each phone's owner: everything but nxlab's cache."""
        states = {}
        for device, phone in self.phones.items():
            snapshot = phone.snapshot()
            properties = {
                key: value
                for key, value in snapshot["properties"].items()
                if key.startswith("debug.") and value
            }
            states[device] = snapshot["settings"], properties, snapshot["fixed_performance"]
        return states
