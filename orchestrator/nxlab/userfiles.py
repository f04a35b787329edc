"""Reads text, JSON and TOML files as people really save them. The client uses it, so it is light to import."""

import difflib
import io
import json
import math
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from nxlab import limits
from nxlab.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic_core import ErrorDetails

T = TypeVar("T")
Model = TypeVar("Model", bound="BaseModel")

_LFS_POINTER = b"version https://git-lfs"
_MAX_PROBLEMS_SHOWN = 5
_UNIT_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# TOML parsers need quadratic time and memory for a dotted key; tomli's limit of 1,000 parts is too high to help.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|'[^'\n]*+'|"(?:[^"\\\n]|\\.)*+")[ \t]*+){{{limits.MAX_NESTING}}}"""
)
_WINDOWS_PATH_ADVICE = (
    " In double quotes a backslash starts an escape: write a Windows path in single quotes"
    " ('C:\\models\\net.vgf') or with forward slashes."
)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the end of a message, or "" if no choice is close."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:200].strip().casefold(), folded, n=1)
    return f" Did you mean '{folded[close[0]]}'?" if close else ""


def in_seconds(value: str | T) -> float | T:
    """Turns text such as "90" or "30m" into seconds. Any other type is left for the field's own check."""
    if not isinstance(value, str):
        return value
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([smhd]?)", value.strip())):
        raise ValueError('It should be seconds, or a time such as "30m" or "2h"')
    return float(found[1]) * _UNIT_S[found[2]]


def read_start(path: Path, count: int, shown_as: str | None = None) -> bytes:
    """Reads up to `count` bytes of a user's file, and refuses a Git LFS pointer."""
    name = shown_as or str(path)
    try:
        if path.is_dir():
            raise InputError(f"{name} is a folder, where a file is needed.")
        with path.open("rb") as stream:
            start = stream.read(max(count, len(_LFS_POINTER)))
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None
    if start.startswith(_LFS_POINTER):
        raise InputError(
            f"{name} is a Git LFS pointer, not the file itself. Run `git lfs install` and `git lfs pull`."
        )
    return start[:count]


def read_text(path: Path, shown_as: str | None = None, max_bytes: int = limits.MAX_JSON_BYTES) -> str:
    """Reads a text file that was saved as UTF-8 or UTF-16, with any line ends."""
    name = shown_as or str(path)
    raw = read_start(path, max_bytes + 1, name)
    if len(raw) > max_bytes:
        raise InputError(f"{name} is larger than {limits.in_units(max_bytes)}, the limit for such a file.")
    if "\0" in (text := decode(raw, name)):
        raise InputError(f"{name} is not a text file. Save it as plain text in UTF-8.")
    return text


def decode(raw: bytes, name: str, errors: str = "strict") -> str:
    """Turns a user's bytes into text that has `\\n` line ends and no byte-order mark."""
    try:
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()} text,"
            " and guessing the code page could change a name. Save the file as UTF-8."
        ) from None


def load_json(path: Path, shown_as: str | None = None) -> Any:
    """Reads JSON strictly, so that a repeated key or a number that is not finite is refused."""
    name = shown_as or str(path)
    text = read_text(path, name)
    if not text.strip():
        raise InputError(f"{name} is empty.")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table:
                raise InputError(f"{name}: the key {key!r} appears twice in one object. Remove one.")
            table[key] = value
        return table

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise InputError(f"{name}: {number[:40]} is not a finite number, which JSON requires.")
        return value

    try:
        document = json.loads(
            text, object_pairs_hook=without_repeats, parse_float=finite, parse_constant=finite
        )
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, column {error.colno}: this is not valid JSON"
            f" ({error.msg.removesuffix(' at')}).{_json_advice(error)}"
        ) from None
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError:
        raise InputError(f"{name} holds a number with too many digits.") from None
    _check_values(document, name)
    return document


def _json_advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if "escape" in error.msg:
        return " Write paths with forward slashes, or double each backslash."
    if after.startswith(("//", "/*", "#")):
        return " JSON has no comments: remove this one."
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("]", "}"))):
        return " Remove the comma before the closing bracket."
    if after.startswith("'"):
        return " Use double quotes."
    return lookalike_advice(after[:1]) if after else " The file ends too early: it may have been cut short."


def lookalike_advice(text: str) -> str:
    if text.startswith("`"):
        return " Remove the ``` lines that came with it from a Markdown page."
    if re.search("[\u2018\u2019\u201c\u201d]", text):
        return " Replace the curly quotes with straight ones."
    if found := re.search("[\x1a\u00a0\u2000-\u200d\u202f\u3000\ufeff]", text):
        return f" Remove the invisible character U+{ord(found[0]):04X}, or make it a plain space."
    return ""


def _too_deep(name: str) -> InputError:
    return InputError(f"{name} is nested more than {limits.MAX_NESTING} levels deep, which is the limit.")


def _check_values(document: object, name: str) -> None:
    level = [document]
    for _ in range(limits.MAX_NESTING + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict):
                below += [*value, *value.values()]
            elif isinstance(value, list):
                below += value
            elif isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
                raise InputError(f"{name}: {value[:80]!r} holds half of a Unicode surrogate pair.")
        level = below
    if level:
        raise _too_deep(name)


def load_toml(path: Path, model: type[Model], shown_as: str | None = None) -> Model:
    name = shown_as or str(path)
    return parse_toml(read_text(path, name, limits.MAX_TEXT_BYTES), model, name)


def parse_toml(text: str, model: type[Model], shown_as: str) -> Model:
    """Parses TOML into a model. Unknown keys are refused wherever the model says `extra="forbid"`."""
    if len(text) > limits.MAX_TEXT_BYTES:
        raise InputError(f"{shown_as} is larger than {limits.in_units(limits.MAX_TEXT_BYTES)}, the limit.")
    if _DEEP_KEY.search(text):
        raise _too_deep(shown_as)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{shown_as} is not valid TOML: {error}.{_toml_advice(text, error)}") from None
    except RecursionError:
        raise _too_deep(shown_as) from None
    except ValueError:
        raise InputError(f"{shown_as} holds a number with too many digits.") from None
    _check_values(document, shown_as)
    return validate(document, model, shown_as)


def _toml_advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    if "\\" in line and '"' in line:
        return _WINDOWS_PATH_ADVICE
    if advice := lookalike_advice(line):
        return advice
    if re.search(r"=\s*-?\d+,\d", line):
        return " Write numbers with a decimal point and no commas."
    return " Text needs quotes; true and false are lower case." if "Invalid value" in str(error) else ""


def validate(document: object, model: type[Model], shown_as: str) -> Model:
    """Checks parsed data against a model, and words what is wrong for the file's author."""
    from pydantic import ValidationError

    try:
        return model.model_validate(document)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, so it is told first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        told = [_describe(problem, model) for problem in problems[:_MAX_PROBLEMS_SHOWN]]
        raise InputError(f"{shown_as}: " + " ".join(dict.fromkeys(told))) from None


def _describe(problem: "ErrorDetails", model: "type[BaseModel]") -> str:
    where = problem["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in where).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return f"Unknown key '{key}'.{_key_advice(model, where[:-1], str(where[-1]))}"
    if problem["type"] == "missing":
        return f"The key '{key}' is missing."
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".")
    cause = re.sub(r"a valid dictionary( or instance of \w+)?", "a table", cause)
    cause = "It holds a NUL character" if problem["type"] == "predicate_failed" else cause
    cause += "" if cause.endswith("?") else "."
    if problem["type"] in ("literal_error", "enum"):
        cause += did_you_mean(str(problem["input"]), re.findall(r"'([^']*)'", problem["msg"]))
    if problem["type"] in ("int_type", "float_type", "bool_type") and re.fullmatch(
        r"-?\d+(\.\d+)?|true|false", problem["input"] if isinstance(problem["input"], str) else ""
    ):
        cause += " Remove the quotes."
    if isinstance(problem["input"], str) and re.search(r"[\b\f\n\r\t]", problem["input"]):
        cause += _WINDOWS_PATH_ADVICE
    if not key:
        return cause
    if isinstance(problem["input"], dict):
        return f"In '{key}': {cause}"
    return f"'{key}' is {repr(problem['input'])[:80]}: {cause}"


def _key_advice(model: "type[BaseModel]", table: Sequence[str | int], key: str) -> str:
    known, top = sorted(_keys_at(model, table)), _keys_at(model, ())
    # In TOML, a line added at the end of the file belongs to the last table.
    if table and key in top:
        return " If it is meant for the whole file, move it above the first [table]."
    plain_tables = [name for name in top if not _keys_at(model, [name, 0])]  # not lists or mappings of them
    if not table and (
        homes := sorted(f"[{name}]" for name in plain_tables if key in _keys_at(model, [name]))
    ):
        return f" It belongs under {' or '.join(homes)}."
    return did_you_mean(key, known) or (f" Known: {', '.join(known)}." if known else "")


def _keys_at(annotation: Any, where: Sequence[str | int]) -> set[str]:
    """Returns the keys that a type allows in the table at `where`, through lists, mappings and unions."""
    fields = getattr(annotation, "model_fields", None)
    if isinstance(fields, dict):
        named = {field.alias or name: field.annotation for name, field in fields.items()}
        if not where:
            return set(named)
        return _keys_at(named[where[0]], where[1:]) if where[0] in named else set()
    origin = getattr(annotation, "__origin__", None)
    inner = where[1:] if isinstance(origin, type) and not hasattr(annotation, "__metadata__") else where
    return {key for argument in getattr(annotation, "__args__", ()) for key in _keys_at(argument, inner)}
