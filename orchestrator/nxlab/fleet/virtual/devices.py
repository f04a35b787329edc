"""Starts, stops and upsets the lab's virtual devices, keeping the fleet's records in step."""

import os
import time
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field

from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import control, views
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.virtual.pool import Script, VirtualPool
from nxlab.settings import VIRTUAL_HOST
from nxlab.store import devices
from nxlab.store.database import Database
from nxlab.userfiles import validate
from nxlab_agent.contract import Progress

_APPEAR_S = 90


class _Timings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    seed: int = Field(Script.seed, ge=0)
    latency_ms: float | None = Field(Script.latency_ms, gt=0)
    ms_per_megacycle: float = Field(Script.ms_per_megacycle, ge=0)
    launch_noise: float = Field(Script.launch_noise, ge=0, le=1)
    iteration_noise: float = Field(Script.iteration_noise, ge=0, le=1)
    wall_s: float = Field(Script.wall_s, ge=0)

    def script(self) -> Script:
        return Script(**self.model_dump())


class VirtualDevices:
    def __init__(self, pool: VirtualPool, fleet: Fleet, database: Database) -> None:
        self.pool = pool
        self._fleet = fleet
        self._database = database

    def up(
        self,
        count: int,
        progress: Progress,
        model: str | None = None,
        script: Mapping[str, float] | None = None,
        *,
        may_change: bool = False,
    ) -> None:
        if os.environ.get("NXLAB_IN_CONTAINER"):
            raise InputError(
                "This coordinator runs in a container, from which it cannot reach virtual devices that it starts. "
                "Start the stack's own with `compose/up --demo`, and submit with `--device kind=virtual`."
            )
        timings = (
            None if script is None else validate(dict(script), _Timings, "the scripted timings").script()
        )
        started = self.pool.up(count, progress, model, timings, may_change=may_change)
        wanted = {device.hardware_id for device in started}
        deadline = time.monotonic() + _APPEAR_S
        while True:
            self._fleet.refresh(VIRTUAL_HOST)
            with self._database.read() as connection:
                missing = wanted - devices.ids(connection)
            if not missing:
                return
            if time.monotonic() > deadline:
                message = (
                    f"{', '.join(sorted(missing))} did not answer. Run `nxlab virtual down` and try again."
                )
                raise LabError(Fault.LAB, "virtual-silent", message)
            time.sleep(0.2)

    def down(self) -> None:
        self.pool.down()
        self._fleet.refresh(VIRTUAL_HOST)
        with self._database.write() as connection:
            for device in devices.on_host(connection, VIRTUAL_HOST):
                control.forget(connection, device.id)

    def fault(self, name: str, kind: str) -> None:
        members = self.pool.list()
        member = next((one for one in members if name in (one.name, one.hardware_id, one.serial)), None)
        if member is None:
            with self._database.read() as connection:
                views.named(connection, name)
            raise InputError(
                f"{name} is not one of this lab's own virtual devices, so it cannot be given a fault."
            )
        self.pool.fault(member.name, kind)
        with self._database.write() as connection:
            devices.update(connection, member.hardware_id, probed_at=None)
        self._fleet.refresh(VIRTUAL_HOST, patience_s=3)
