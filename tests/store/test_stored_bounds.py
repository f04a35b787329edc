"""The bounds on scores that earlier releases stored."""

import contextlib
import json

import sqlalchemy as sa
from alembic import command

from nxlab.store import schema
from nxlab.store.database import Database

WRITTEN = ["psnr:1 >= 30", "cosine>=0.9", "top1@target>=0.5"]
SPELT_OUT = ["psnr:1@float>= 30", *WRITTEN[1:]]


def test_a_bound_that_had_no_targets_stays_on_the_float_model(tmp_path):
    options = {"require_scores": WRITTEN}
    subjects = [{"upload": {"entry": entry}} for entry in ("net.onnx", "net.py")]
    suite = {"workloads": [{"subject": subject, "options": [options]} for subject in subjects]}
    jobs = [("queued", {}), ("running", {"target_0.npy": "0"}), ("passed", {})]
    with contextlib.closing(Database(None, tmp_path / "lab.db")) as database, database.write() as connection:
        command.upgrade(schema.alembic_config(connection), "0013")
        for table in ("jobs", "suites"):  # without their constraints
            connection.exec_driver_sql(f"ALTER TABLE {table} RENAME TO real_{table}")
            connection.exec_driver_sql(f"CREATE TABLE {table} AS SELECT * FROM real_{table}")
        connection.exec_driver_sql(
            "INSERT INTO suites (name, definition) VALUES ('s', ?)", (json.dumps(suite),)
        )
        for seq, (state, files) in enumerate(jobs):
            row = (seq, state, *map(json.dumps, (options, [{"dataset_files": files}], {"launches": 1})))
            connection.exec_driver_sql(
                "INSERT INTO jobs (seq, state, options, sides, plan) VALUES (?, ?, ?, ?, ?)", row
            )
        command.upgrade(schema.alembic_config(connection), "0014")
        stored = [
            json.loads(one) for one in connection.scalars(sa.text("SELECT options FROM jobs ORDER BY seq"))
        ]
        suite = json.loads(connection.scalar(sa.text("SELECT definition FROM suites")))
    stored += [workload["options"][0] for workload in suite["workloads"]]
    assert [one["require_scores"] for one in stored] == [SPELT_OUT, WRITTEN, WRITTEN, SPELT_OUT, WRITTEN]
