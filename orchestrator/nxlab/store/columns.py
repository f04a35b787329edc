"""Column types that turn stored values into enums and records, and the loading of rows."""

import dataclasses
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")

metadata = sa.MetaData()

Json = sa.JSON(none_as_null=True)  # for what the record declares as a TypedDict, list or dict
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


class State(sa.TypeDecorator[Any]):
    impl = sa.Text
    cache_ok = True

    def __init__(self, enum: type[StrEnum]) -> None:
        super().__init__()
        self.enum = enum

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else self.enum(value).value

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> StrEnum | None:
        return None if value is None else self.enum(value)


class JsonOf(sa.TypeDecorator[Any]):
    impl = Json
    cache_ok = True

    def __init__(self, load: Callable[[Any], Any], dump: Callable[[Any], Any] = dataclasses.asdict) -> None:
        sa.TypeDecorator.__init__(self, none_as_null=True)
        self.load, self.dump = load, dump

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else self.dump(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else self.load(value)


def column(name: str, kind: Any = sa.Text, *, null: bool = False, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=null, **more)


def load_all(
    connection: sa.Connection, record: type[T], query: sa.Executable, values: Mapping[str, Any] | None = None
) -> list[T]:
    return [record(**row) for row in connection.execute(query, values).mappings()]


def load_first(
    connection: sa.Connection, record: type[T], query: sa.Executable, values: Mapping[str, Any] | None = None
) -> T | None:
    row = connection.execute(query, values).mappings().first()
    return None if row is None else record(**row)


def load_one(
    connection: sa.Connection, record: type[T], query: sa.Executable, values: Mapping[str, Any] | None = None
) -> T:
    return record(**connection.execute(query, values).mappings().one())
