"""The logs that earlier releases stored lose other apps' lines, and a phone's stored heat gains its clock limit."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from nxlab.store.rewriting import fill, rewrite
from nxlab_agent.android.evidence import sifted
from nxlab_agent.contract import App

revision = "0012"
down_revision = "0011"

_APP = App("com.arm.ai_ml_sdk_scenario_runner", ("ScenarioService", "ScenarioRunner"))  # the only one by then
_LOGS = ("batch-*/*/device.log", "evidence/*/*/device.log", "evidence/*/logcat.txt", "evidence/*/report.txt")


def upgrade() -> None:
    rewrite("devices", "health", _health)
    if folder := context.config.attributes["jobs_folder"]:
        if op.get_bind().dialect.name == "postgresql":
            # Reading a large lab's logs takes minutes with no statement, which the server would take for a freeze.
            op.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        for job, attempt in op.get_bind().execute(sa.text("SELECT job_id, id FROM attempts")):
            for pattern in _LOGS:
                for path in list((folder / job / attempt).glob(pattern)):
                    _sift(path)


def _health(health: dict[str, Any]) -> None:
    if health["heat"]:
        fill(health["heat"], clock_percent=100)


def _sift(path: Path) -> None:
    """The checksum changes first, so that a migration that was cut short can be run again."""
    before = path.read_bytes()
    if (after := sifted(path.name, before, _APP)) == before:
        return
    listing, name = path.parents[1] / "sha256.json", f"{path.parent.name}/{path.name}"
    with suppress(FileNotFoundError, ValueError):  # Evidence has no checksums, and nor has what 0.1.0 stored.
        hashes = json.loads(listing.read_bytes())
        if hashes.get(name) == hashlib.sha256(before).hexdigest():  # A damaged file must still look damaged.
            _replace(listing, json.dumps(hashes | {name: hashlib.sha256(after).hexdigest()}).encode())
    _replace(path, after)


def _replace(path: Path, content: bytes) -> None:
    (draft := path.with_suffix(".new")).write_bytes(content)
    draft.replace(path)
