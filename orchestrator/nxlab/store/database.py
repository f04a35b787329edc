"""The database: SQLite in WAL mode, or PostgreSQL. Writers take turns on both, so both behave alike."""

import functools
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from nxlab.errors import Fault, InputError, LabError

_log = logging.getLogger(__name__)
_WRITER_LOCK = 0x6E786C6162
_WAIT_S = 60
_SERVER_START_S = 300
_PING_GAP_S = 0.5
# A worker frozen inside a transaction would otherwise block all the others.
_IDLE_TRANSACTION_MS = 15_000
# A server that has lost power closes no connection.
_LIVENESS = {
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 40_000,
}

# SQLite raises OperationalError for a wrong statement too. Only these codes mean that waiting may help.
_SQLITE_OUTAGES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PROTOCOL,
)
_POSTGRESQL_DISK_FULL = "53100"
_UNDO = "nxlab_undo"

Connection = sa.Connection  # a transaction; outside store/ it is only passed on
StatementError = sa.exc.DBAPIError

# The database is away or full; the same call may work later.
UNAVAILABLE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError)


def cause(error: Exception) -> str:
    """Returns the driver's own words, without the statement and its values."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def is_disk_full(error: Exception) -> bool:
    original = getattr(error, "orig", None)
    return (
        getattr(original, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(original, "sqlstate", None) == _POSTGRESQL_DISK_FULL
    )


def on_rollback(connection: Connection, undo: Callable[[], None]) -> None:
    """Calls `undo` if this write does not commit, before the next write begins."""
    connection.get_execution_options()[_UNDO].append(undo)


@contextmanager
def savepoint(connection: Connection) -> Iterator[None]:
    with connection.begin_nested():
        yield


class Database:
    def __init__(self, url: str | None, default_file: Path) -> None:
        self.url = _parse(url) if url else sa.URL.create("sqlite", database=str(default_file))
        self.shared = self.url.get_backend_name() == "postgresql"
        # A frozen worker stalls the others once for each connection that it has queueing for the writer's lock.
        self._turn = threading.Lock()
        if self.shared:
            given = self.url.query.get("options", "")
            options = f"-c idle_in_transaction_session_timeout={_IDLE_TRANSACTION_MS} {given}"
            self.engine = self._readers = sa.create_engine(
                self.url,
                pool_size=10,
                max_overflow=20,
                pool_timeout=_WAIT_S,
                pool_pre_ping=True,
                connect_args={**_LIVENESS, "options": options},
            )
        else:
            # One writing connection: queueing for it is far quicker than SQLite's sleep and retry.
            self.engine = _sqlite(self.url, connections=1)
            self._readers = _sqlite(self.url, connections=8)

    @property
    def name(self) -> str:
        """Names the database for messages, so without a password."""
        return self.url.difference_update_query(("password", "sslpassword")).render_as_string()

    def wait_for_server(self, patience_s: float = _SERVER_START_S) -> None:
        """Returns once PostgreSQL takes connections, even if it would refuse ours: waiting cures no password."""
        if not self.shared or self._server_is_ready():
            return
        _log.warning(
            "The database %s is down or still starting. Waiting up to %g s for it.", self.name, patience_s
        )
        deadline = time.monotonic() + patience_s
        while not self._server_is_ready():
            if time.monotonic() >= deadline:
                message = f"{self.name} did not answer in {patience_s:g} s. Start it, or correct NXLAB_DATABASE_URL."
                raise LabError(Fault.LAB, "no-database", message)
            time.sleep(_PING_GAP_S)

    def _server_is_ready(self) -> bool:
        """Asks the server as `pg_isready` does."""
        from psycopg import conninfo, pq  # slow to import, and SQLite has no use for it

        _, given = self.engine.dialect.create_connect_args(self.url)
        address = {
            key: given[key]
            for key in ("host", "hostaddr", "port", "user", "dbname", "service")
            if key in given
        }
        target = conninfo.make_conninfo(**address, connect_timeout=_LIVENESS["connect_timeout"])
        return pq.PGconn.ping(target.encode()) not in (pq.Ping.REJECT, pq.Ping.NO_RESPONSE)

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Opens a transaction that excludes all other writers. Never nest it, and do nothing slow inside."""
        if not self._turn.acquire(timeout=_WAIT_S):
            raise sa.exc.TimeoutError(f"another write has taken over {_WAIT_S} s")
        undos: list[Callable[[], None]] = []
        try:
            with self.engine.begin() as connection:
                connection.execution_options(**{_UNDO: undos})
                connection.exec_driver_sql(
                    f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})" if self.shared else "BEGIN IMMEDIATE"
                )
                yield connection
        except BaseException:
            for undo in reversed(undos):
                undo()
            raise
        finally:
            self._turn.release()

    @contextmanager
    def read(self, *, slow: bool = False) -> Iterator[sa.Connection]:
        """Opens one consistent view. A `slow` reader may pause between statements without being taken for frozen."""
        with self._readers.connect() as connection:
            connection.exec_driver_sql(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY" if self.shared else "BEGIN"
            )
            if slow and self.shared:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection

    def close(self) -> None:
        self.engine.dispose()
        self._readers.dispose()


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    values: Mapping[str, Any],
    update: Mapping[str, Any] | None = None,
) -> None:
    """Inserts the row or, where its primary key exists, applies `update` (by default, `values`)."""
    if update:
        insert = insert_for(connection.dialect.name, table)
        statement = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=dict(update))
        connection.execute(statement.values(values))
    else:
        connection.execute(_overwriting(connection.dialect.name, table, tuple(values)), values)


def insert_for(dialect: str, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


# Building a statement costs several times what running it does, so those of every run are built once.
@functools.cache
def _overwriting(dialect: str, table: sa.Table, columns: tuple[str, ...]) -> sa.Insert:
    insert = insert_for(dialect, table)
    new = {name: insert.excluded[name] for name in columns}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=new)


def _parse(text: str) -> sa.URL:
    cure = "Write it as postgresql://USER:PASSWORD@HOST/DATABASE, or unset it to use SQLite."
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError) as error:
        raise InputError(f"NXLAB_DATABASE_URL is not a URL. {cure}") from error
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database:
        return url
    raise InputError(f"NXLAB_DATABASE_URL names {url.get_backend_name()}, which nxlab cannot use. {cure}")


def _sqlite(url: sa.URL, connections: int) -> sa.Engine:
    engine = sa.create_engine(
        url,
        pool_size=connections,
        max_overflow=0,
        pool_timeout=_WAIT_S,
        pool_use_lifo=True,  # each has its own cache of pages and statements
        connect_args={"timeout": _WAIT_S},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = "IMMEDIATE"
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    @sa.event.listens_for(engine, "handle_error")
    def classify(context: sa.engine.ExceptionContext) -> Exception | None:
        error = context.original_exception
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) & 0xFF
        if isinstance(error, sqlite3.OperationalError) and code not in _SQLITE_OUTAGES:
            return sa.exc.ProgrammingError(context.statement, None, error)  # as PostgreSQL has it
        return None

    return engine
