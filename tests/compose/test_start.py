"""What the coordinator's container does before it serves."""

import contextlib
import runpy
from pathlib import Path

from alembic import command

from agent.test_logs import OTHERS, OURS
from nxlab.store import schema
from nxlab.store.database import Database


def test_the_first_start_after_an_upgrade_migrates_the_jobs_files_too(tmp_path, monkeypatch):
    (tmp_path / "lab.toml").write_text('[storage]\nartifacts = "elsewhere"\n')
    log = tmp_path / "elsewhere/jobs/job/attempt/evidence/batch-1/logcat.txt"
    log.parent.mkdir(parents=True)
    log.write_text("".join(OTHERS + OURS))
    with contextlib.closing(Database(None, tmp_path / "lab.db")) as database, database.write() as connection:
        command.upgrade(schema.alembic_config(connection), "0006")
        connection.exec_driver_sql("ALTER TABLE attempts RENAME TO real_attempts")
        connection.exec_driver_sql("CREATE TABLE attempts AS SELECT * FROM real_attempts")
        connection.exec_driver_sql("INSERT INTO attempts (id, job_id) VALUES ('attempt', 'job')")
    for name in ("HOME", "NXLAB_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("NXLAB_DATABASE_URL", raising=False)
    main = runpy.run_path(str(Path(__file__).parents[2] / "compose/start.py"))["main"]
    main.__globals__["SCRAPE_TOKEN"] = tmp_path / "token"
    monkeypatch.setattr("subprocess.run", lambda *_, **__: None)  # adb's server
    monkeypatch.setattr("os.execvp", lambda *_: None)
    main()
    assert log.read_text() == "".join(OURS)
