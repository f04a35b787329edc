"""How a record's fields declare the columns of its table, and how rows are loaded into records.

A field's type gives its column's, and whether it may be null. `Annotated[TYPE, column(...)]` says the rest.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

import sqlalchemy as sa
from sqlalchemy import orm

T = TypeVar("T")

metadata = sa.MetaData()
column = orm.mapped_column

JSON = sa.JSON(none_as_null=True)
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

Key = Annotated[T, column(primary_key=True)]
Serial = Annotated[int, column(SERIAL, primary_key=True)]
Unique = Annotated[T, column(unique=True)]
Indexed = Annotated[T, column(index=True)]
Big = Annotated[T, column(sa.BigInteger)]
Json = Annotated[T, column(JSON)]  # for a TypedDict, a list or a dict
FalseAtFirst = Annotated[bool, column(server_default=sa.false())]

_TYPES: dict[Any, Any] = {str: sa.Text, Literal: sa.Text, float: sa.Double}
_registry = orm.registry(metadata=metadata, type_annotation_map=_TYPES)


class State(sa.TypeDecorator[Any]):
    """Stores an enum's member as its value."""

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
    """Stores an object as the JSON that `dump` gives and `load` takes."""

    impl = JSON
    cache_ok = True

    def __init__(self, load: Callable[[Any], Any], dump: Callable[[Any], Any] = dataclasses.asdict) -> None:
        sa.TypeDecorator.__init__(self, none_as_null=True)
        self.load, self.dump = load, dump

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else self.dump(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return None if value is None else self.load(value)


def part_of(key: str, kind: Any = sa.Text) -> orm.MappedColumn[Any]:
    """Declares a column whose row is deleted with the row that it names."""
    return column(kind, sa.ForeignKey(key, ondelete="CASCADE"), index=True)


def table_of(record: type, name: str, *more: sa.schema.SchemaItem, without: Collection[str] = ()) -> sa.Table:
    """Derives a table from a record's fields. `without` names those that are read from other tables.

    SQLAlchemy cannot map a frozen class, so it is given a twin, of which only the table is used.
    """
    hints = {
        key: hint for key, hint in get_type_hints(record, include_extras=True).items() if key not in without
    }
    twin = {
        "__tablename__": name,
        "__table_args__": more,
        "__annotations__": {key: orm.Mapped[hint] for key, hint in hints.items()},  # type: ignore[valid-type]
    }
    _registry.mapped(type(name, (), twin))
    return metadata.tables[name]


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
