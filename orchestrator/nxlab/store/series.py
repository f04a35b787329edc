"""Series, their points and readings, and what dashboards show of each suite's last night."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa

from nxlab.documents.nightly import PointProvenance, Sensitivity
from nxlab.readings import EXAMPLE, MetricKey, Reading
from nxlab.stats.baseline import Shared
from nxlab.stats.detect import Mark
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection, upsert
from nxlab.store.nightly_records import OutcomeRecord, PointRecord, SeriesRecord
from nxlab.store.records import JobHead, RunRecord
from nxlab.store.tables import changes, devices, outcomes, points, readings, series

_LIVE = series.c.retired_at.is_(None)
_PENDING = points.c.pending == sa.true()  # spelt so that SQLite uses its index
_NEWEST_FIRST = points.c.id.desc()


def put(connection: Connection, record: SeriesRecord) -> None:
    """A series that exists keeps its sensitivity until its new point has been judged."""
    upsert(connection, series, {key: value for key, value in vars(record).items() if key != "sensitivity"})


def set_sensitivity(connection: Connection, series_id: str, sensitivity: Sensitivity | None) -> None:
    connection.execute(series.update().filter_by(id=series_id).values(sensitivity=sensitivity))


def retire(connection: Connection, series_ids: Collection[str], now: float) -> None:
    connection.execute(series.update().where(series.c.id.in_(series_ids), _LIVE).values(retired_at=now))


def get(connection: Connection, series_id: str) -> SeriesRecord:
    return load_one(connection, SeriesRecord, sa.select(series).where(series.c.id == series_id))


def find(connection: Connection, series_id: str) -> SeriesRecord | None:
    return load_first(connection, SeriesRecord, sa.select(series).where(series.c.id == series_id))


def among(connection: Connection, series_ids: Collection[str]) -> list[SeriesRecord]:
    return load_all(connection, SeriesRecord, sa.select(series).where(series.c.id.in_(series_ids)))


def everything(connection: Connection, *, retired: bool) -> list[SeriesRecord]:
    """A series whose phone model has left the lab counts as retired until the model is back."""
    query = sa.select(series).order_by(*series.c["suite", "name", "variant", "model", "kind"])
    has_phones = sa.exists().where(devices.c.model == series.c.model, devices.c.kind == series.c.kind)
    return load_all(connection, SeriesRecord, query if retired else query.where(_LIVE, has_phones))


def of_suite(connection: Connection, suite: str) -> list[SeriesRecord]:
    return load_all(connection, SeriesRecord, sa.select(series).where(series.c.suite == suite))


def of_same_cell(connection: Connection, like: SeriesRecord) -> list[SeriesRecord]:
    alike = {key: getattr(like, key) for key in ("suite", "name", "cell", "model", "kind")}
    return load_all(connection, SeriesRecord, sa.select(series).filter_by(**alike))


def are_kin(one: SeriesRecord, other: SeriesRecord) -> bool:
    """Says whether two series of one cell differ at most in their conditions."""
    return one.options == other.options and list(one.shapes.values()) == list(other.shapes.values())


def kin(connection: Connection, series_id: str) -> dict[str, SeriesRecord]:
    """Returns by id the series itself, and those that differ from it only in their conditions."""
    like = get(connection, series_id)
    return {one.id: one for one in of_same_cell(connection, like) if are_kin(one, like)}


def goes_on(connection: Connection, record: SeriesRecord) -> bool:
    """Says whether points may still come that are judged with the series."""
    return record.retired_at is None or any(
        one.retired_at is None for one in kin(connection, record.id).values()
    )


def live_ids(connection: Connection) -> list[str]:
    return list(connection.scalars(sa.select(series.c.id).where(_LIVE)))


def fed_by(connection: Connection, job_ids: Collection[str], *, pending: bool = False) -> list[SeriesRecord]:
    fed = sa.select(points.c.series_id).where(points.c.job_id.in_(job_ids), *([_PENDING] if pending else []))
    return load_all(connection, SeriesRecord, sa.select(series).where(series.c.id.in_(fed)))


def add_point(
    connection: Connection,
    series_id: str,
    job: JobHead,
    run: RunRecord,
    *,
    device: str,
    provenance: PointProvenance,
    measured: Mapping[MetricKey, Reading],
    late: bool,
    pooled: bool,
) -> None:
    values = {
        "series_id": series_id,
        "job_id": job.id,
        "job_seq": job.seq,
        "run_id": run.id,
        "device": device,
        "measured_at": run.finished_at,
        "provenance": provenance,
        "labels": job.options.get("labels", {}),
        "late": late,
        "pending": not late,
        "shared": None if pooled else {},
    }
    point_id = connection.execute(points.insert().returning(points.c.id), values).scalar_one()
    rows = [{"point_id": point_id, "metric": metric, **vars(one)} for metric, one in measured.items()]
    connection.execute(readings.insert(), rows)


def mark(connection: Connection, point_id: int, metric: MetricKey, decided: Mark) -> None:
    connection.execute(readings.update().filter_by(point_id=point_id, metric=metric).values(mark=decided))


def set_shared(connection: Connection, point_id: int, shared: Mapping[MetricKey, Shared]) -> None:
    connection.execute(points.update().filter_by(id=point_id).values(shared=dict(shared)))


def unpooled(connection: Connection, series_id: str | None = None) -> dict[int, str]:
    """Returns the jobs of the points that wait for the others of their night, by point."""
    query = sa.select(points.c.id, points.c.job_id).where(_PENDING, points.c.shared.is_(None))
    if series_id is not None:
        query = query.where(points.c.series_id == series_id)
    return {row.id: row.job_id for row in connection.execute(query.order_by(points.c.id))}


def set_judged(connection: Connection, point_id: int) -> None:
    connection.execute(points.update().where(points.c.id == point_id).values(pending=False))


def set_all_judged(connection: Connection, series_ids: Collection[str]) -> None:
    connection.execute(
        points.update().where(points.c.series_id.in_(series_ids), _PENDING).values(pending=False)
    )


def point_of_run(connection: Connection, run_id: int) -> PointRecord | None:
    return next(iter(_points(connection, points.c.run_id == run_id)), None)


def points_among(connection: Connection, point_ids: Collection[int]) -> list[PointRecord]:
    return _points(connection, points.c.id.in_(point_ids))


def last_points(connection: Connection, series_id: str, limit: int | None) -> list[PointRecord]:
    """Returns the series' last points. Every list of points has the oldest first."""
    return _points(connection, points.c.series_id == series_id, limit=limit)


def last_timely_points(connection: Connection, series_id: str, limit: int) -> list[PointRecord]:
    return _points(connection, points.c.series_id == series_id, ~points.c.late, limit=limit)


def timely_window(
    connection: Connection, series_ids: Collection[str], last_id: int, size: int, reaching: Collection[int]
) -> list[PointRecord]:
    """Returns the point `last_id` and `size` before it, or as many more as it takes to hold all of `reaching`."""
    timely = points.c.series_id.in_(series_ids), points.c.id <= last_id, ~points.c.late
    first = connection.scalar(
        sa.select(points.c.id).where(*timely).order_by(_NEWEST_FIRST).offset(size).limit(1)
    )
    return _points(connection, *timely, points.c.id >= min([first or 0, *reaching]))


def last_point_id(connection: Connection, *series_ids: str) -> int:
    query = sa.select(sa.func.max(points.c.id)).where(points.c.series_id.in_(series_ids))
    return connection.scalar(query) or 0


def has_data_set_scores(connection: Connection, series_id: str) -> bool:
    scored = readings.c.metric.contains(":"), ~readings.c.metric.endswith(f":{EXAMPLE}")
    query = sa.select(points.c.id).join(readings).where(points.c.series_id == series_id, *scored)
    return connection.scalar(query.limit(1)) is not None


def is_first(connection: Connection, point: PointRecord) -> bool:
    earlier = sa.select(points.c.id).where(points.c.series_id == point.series_id, points.c.id < point.id)
    return connection.scalar(earlier.limit(1)) is None


def first_pending_id(connection: Connection, *series_ids: str) -> int | None:
    query = sa.select(sa.func.min(points.c.id)).where(points.c.series_id.in_(series_ids), points.c.pending)
    found: int | None = connection.scalar(query)
    return found


def with_pending_points(connection: Connection) -> list[str]:
    """Returns the series with a point that can be judged now."""
    query = sa.select(points.c.series_id).where(_PENDING, points.c.shared.is_not(None))
    return list(connection.scalars(query.distinct()))


def point_ids_of(connection: Connection, job_ids: Collection[str]) -> set[int]:
    return set(connection.scalars(sa.select(points.c.id).where(points.c.job_id.in_(job_ids))))


def jobs_of_points(connection: Connection, point_ids: Collection[int]) -> set[str]:
    return set(connection.scalars(sa.select(points.c.job_id).where(points.c.id.in_(point_ids))))


def jobs_of_pending_points(connection: Connection) -> set[str]:
    return set(connection.scalars(sa.select(points.c.job_id).where(_PENDING)))


def jobs_at_ends_of_level(
    connection: Connection,
    series_id: str,
    metric: MetricKey,
    starts: Collection[Mark],
    first: int,
    last: int,
) -> set[str]:
    """Returns the jobs of the `first` points since the metric's last mark in `starts`, and of the `last` points."""
    mine = points.c.series_id == series_id
    marked = sa.select(sa.func.max(points.c.id)).join(readings)
    start = connection.scalar(marked.where(mine, readings.c.metric == metric, readings.c.mark.in_(starts)))
    timely = (
        sa.select(points.c.job_id).join(readings).where(mine, ~points.c.late, readings.c.metric == metric)
    )
    return {
        *connection.scalars(timely.where(points.c.id >= (start or 0)).order_by(points.c.id).limit(first)),
        *connection.scalars(timely.order_by(_NEWEST_FIRST).limit(last)),
    }


def _points(
    connection: Connection, *where: sa.ColumnElement[bool], limit: int | None = None
) -> list[PointRecord]:
    chosen = sa.select(points).where(*where).order_by(_NEWEST_FIRST).limit(limit)
    measured: defaultdict[int, dict[MetricKey, Reading]] = defaultdict(dict)
    marks: defaultdict[int, dict[MetricKey, Mark]] = defaultdict(dict)
    theirs = readings.c.point_id.in_(chosen.with_only_columns(points.c.id))
    for row in connection.execute(sa.select(readings).where(theirs)):
        measured[row.point_id][row.metric] = Reading(
            row.value, tuple(row.samples or [row.value]), row.disputed
        )
        if row.mark:
            marks[row.point_id][row.metric] = row.mark
    rows = connection.execute(chosen).mappings().all()
    return [
        PointRecord(**row, readings=measured[row["id"]], marks=marks[row["id"]]) for row in reversed(rows)
    ]


def set_outcomes(connection: Connection, suite: str, records: Sequence[OutcomeRecord]) -> None:
    connection.execute(outcomes.delete().where(outcomes.c.suite == suite))
    if records:
        connection.execute(outcomes.insert(), [vars(record) for record in records])


def all_outcomes(connection: Connection, suite: str | None = None) -> list[OutcomeRecord]:
    query = sa.select(*(column for column in outcomes.c if column.name != "id")).order_by(outcomes.c.id)
    return load_all(connection, OutcomeRecord, query.where(outcomes.c.suite == suite) if suite else query)


def set_changes(connection: Connection, series_id: str, ratios: Mapping[str, float]) -> None:
    connection.execute(changes.delete().where(changes.c.series_id == series_id))
    for metric, ratio in ratios.items():
        connection.execute(changes.insert(), {"series_id": series_id, "metric": metric, "ratio": ratio})


def all_changes(connection: Connection) -> dict[str, dict[str, float]]:
    """Returns each latest point's ratio to its baseline, by series and metric."""
    found: dict[str, dict[str, float]] = {}
    for row in connection.execute(sa.select(changes)):
        found.setdefault(row.series_id, {})[row.metric] = row.ratio
    return found
