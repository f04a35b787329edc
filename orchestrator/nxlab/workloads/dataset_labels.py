"""Reads a data set's table of labels, such as labels.csv, and its list of classes."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean, read_text
from nxlab.workloads.dataset_sources import SAMPLE_SUFFIXES, TARGET_WORDS, words_of
from nxlab.workloads.folders import fold, suffix

_FORM = "Give each sample a row such as 0001.png,3 under the heading file,label."
_LABEL_WORDS = {"label", "labels", "class", "target", "category", "y"}
_FILE_WORDS = {"file", "filename", "fname", "path", "filepath", "image", "img", "id"}
_LIST_WORDS = {"classes", "class", "classnames", "names", "synsets", "synset", "categories"}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "-", "?"}
_INDEX = re.compile(r"([0-9]{1,9})(?:[.,](?!000$)0*)?")  # 3 may be written 3.0, but 3,000 may be thousands
_SEPARATORS = (",", ";", "\t", "|", " ")

_Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class _Text:
    key: str
    shown: str
    text: str


@dataclass(frozen=True)
class Tables:
    table: _Text | None
    listing: _Text | None  # the classes' names, one on a line, in the model's order

    @classmethod
    def read(cls, name: str, files: Mapping[str, Path]) -> "Tables":
        tables: list[_Text] = []
        listings: list[_Text] = []
        for key, path in sorted(files.items()):
            one = _Text(key, f"{name}/{key}", read_text(path, f"{name}/{key}"))
            words = set(words_of(posixpath.basename(key)))
            names_files = any(ending in one.text.lower() for ending in SAMPLE_SUFFIXES)
            is_listing = words & _LIST_WORDS or ("labels" in words and not re.search(r"[0-9]\s*$", one.text))
            (listings if suffix(key) == ".txt" and is_listing and not names_files else tables).append(one)
        for found in (tables, listings):
            if found[1:]:
                raise InputError(
                    f"{name} has both {found[0].key} and {found[1].key}, and nxlab reads one table of labels."
                    f" Keep one. {_FORM}"
                )
        return cls(next(iter(tables), None), next(iter(listings), None))

    @property
    def has_labels(self) -> bool:
        return self.table is not None

    def refuse_unused(self) -> None:
        if self.listing:
            raise InputError(
                f"{self.listing.shown} names no sample's file, so nothing says which class each one is. Put the"
                f" samples in a folder for each class, or add labels.csv. {_FORM}"
            )

    def labels_of(self, keys: Sequence[str]) -> tuple[list[int], list[str]]:
        """Reads each sample's class, and any names of classes. Rows of other files are passed over."""
        assert self.table is not None
        written = _Table(self.table, keys).labels()
        numbers, names = self.numbers_of(list(dict.fromkeys(written)), f"a label in {self.table.shown}")
        indexes = [one for one in numbers if _INDEX.fullmatch(one)]
        if names and indexes and not self.listing:
            other = next(one for one in numbers if one not in indexes)
            raise InputError(
                f"{self.table.shown} has both the label {indexes[0]!r} and {other[:80]!r}. Give every sample its"
                " class's index, from 0, or every sample its class's name."
            )
        spellings: dict[str, str] = {}
        for one in numbers:
            if numbers[first := spellings.setdefault(fold(one).rstrip("."), one)] != numbers[one]:
                raise InputError(
                    f"{self.table.shown} has both the label {first!r} and {one!r}. Spell it one way."
                )
        return [numbers[one] for one in written], names

    def numbers_of(self, written: Sequence[str], what: str) -> tuple[dict[str, int], list[str]]:
        """Gives the index of each class as it is written, and the classes' names if they have any."""
        indexes = {one: int(found[1]) for one in written if (found := _INDEX.fullmatch(one))}
        is_indexed = len(indexes) == len(written)
        if self.listing is None:
            names = [] if is_indexed else sorted(written)
            return indexes if is_indexed else {one: index for index, one in enumerate(names)}, names
        names = [_tidy(line) for line in self.listing.text.splitlines() if line.strip()]
        places: dict[str, set[int]] = defaultdict(set)
        for index, line in enumerate(names):
            places[fold(line)].add(index)
            if (first := fold(line.split()[0]))[-1].isdigit():  # as in "n01440764 tench"
                places[first].add(index)
        unknown = [one for one in written if len(places.get(fold(one), ())) != 1]
        if unknown and not is_indexed:
            raise InputError(
                f"{self.listing.shown} should name {unknown[0][:80]!r} once, as that is {what}. List each class on"
                f" a line of its own, in the model's order.{did_you_mean(unknown[0], set(names) - set(written))}"
            )
        return indexes if unknown else {one: min(places[fold(one)]) for one in written}, names


class _Table:
    """Its separator and its column of files are those under which the most samples are named."""

    def __init__(self, source: _Text, keys: Sequence[str]) -> None:
        self._source, self._keys = source, keys
        self._named: dict[str, set[str]] = defaultdict(set)  # the samples, by each ending of their paths
        for key in keys:
            parts = fold(key).split("/")
            for ending in ("/".join(parts[at:]) for at in range(len(parts))):
                self._named[ending].add(key)
                self._named[posixpath.splitext(ending)[0]].add(key)
        tried = [self._cells(separator) for separator in _SEPARATORS]
        self._rows = max(tried, key=lambda rows: max(self._counts(rows).values(), default=(0, 0)))

    def _cells(self, separator: str) -> list[_Row]:
        reader = csv.reader(io.StringIO(self._source.text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{self._source.shown}, line {reader.line_num}: {error}. {_FORM}") from None
        return [row for row in rows if any(row[1])]

    def _samples(self, cell: str) -> set[str]:
        """A table may have been written elsewhere, so its paths may be longer or shorter than the samples'."""
        parts = fold(cell).replace("\\", "/").removeprefix("./").split("/")[-8:]
        for at in range(len(parts)):
            found = self._named.get("/".join(parts[at:]), set())
            # What is left of a longer path has to be a whole one, or train/1.png would label val/1.png.
            if found := {key for key in found if not at or key.count("/") == len(parts) - at - 1}:
                return found
        return set()

    def _counts(self, rows: Sequence[_Row]) -> dict[int, tuple[int, int]]:
        """Counts for each column the samples that it names with their suffix, and those that it names at all."""
        cells: dict[int, set[str]] = defaultdict(set)
        for _, row in rows:
            for column, cell in enumerate(row[:64] if len(row) > 1 else ()):
                cells[column].add(cell)
        named = {column: [cell for cell in own if self._samples(cell)] for column, own in cells.items()}
        return {
            column: (sum(suffix(cell) in SAMPLE_SUFFIXES for cell in own), len(own))
            for column, own in named.items()
            if own
        }

    def labels(self) -> list[str]:
        shown, counts = self._source.shown, self._counts(self._rows)
        if not counts:
            example = f", such as {self._keys[0]}" if self._keys else ", and the samples have to be files"
            raise InputError(f"{shown} has no row with a sample's file{example} and its label. {_FORM}")
        best = [column for column, count in counts.items() if count == max(counts.values())]
        first = next(at for at, (_, row) in enumerate(self._rows) if self._samples(_cell(row, best[0])))
        headings = (
            row
            for _, row in self._rows[:first]
            if len(list(filter(None, row))) > 1 and _headed(row, _LABEL_WORDS)
        )
        heading = next(reversed(list(headings)), [])
        of_files = set(_headed(heading, _FILE_WORDS)) - set(_headed(heading, _LABEL_WORDS))
        best = [column for column in best if column in of_files] or best
        if best[1:]:
            raise InputError(
                f"In {shown}, columns {best[0] + 1} and {best[1] + 1} could each name the files. {_FORM}"
            )
        rows = [(line, row) for line, row in self._rows[first:] if self._samples(_cell(row, best[0]))]
        found = dict(self._each(rows, best[0], self._label_column(rows, heading, best[0], is_bare=not first)))
        if lone := next((key for key in self._keys if key not in found), None):
            raise InputError(f"{shown} has no row for {lone}. Add its label, or remove the file.")
        return [found[key] for key in self._keys]

    def _label_column(self, rows: Sequence[_Row], heading: list[str], files: int, *, is_bare: bool) -> int:
        columns = [column for column in _headed(heading, _LABEL_WORDS) if column != files]
        # With no such heading, only the file's own name can say that its other column holds labels.
        if not columns and (
            is_bare
            or suffix(self._source.key) == ".txt"
            or TARGET_WORDS.intersection(words_of(self._source.key))
        ):
            columns = sorted({at for _, row in rows for at, cell in enumerate(row) if cell} - {files})
        elif columns[1:]:  # such as class_id beside class_name
            columns = [at for at in columns if all(_INDEX.fullmatch(_cell(row, at)) for _, row in rows)]
        if len(columns) != 1:
            raise InputError(
                f"{self._source.shown} has no one column of labels. Head just that column `label`, or remove the"
                " file if it holds none."
            )
        return columns[0]

    def _each(self, rows: Sequence[_Row], files: int, labels: int) -> Iterator[tuple[str, str]]:
        seen: dict[str, str] = {}
        for line, row in rows:
            where, label = f"{self._source.shown}, line {line}", _tidy(_cell(row, labels))
            key, *others = sorted(self._samples(row[files]))
            if others:
                raise InputError(
                    f"{where}: {row[files]} could be {key} or {others[0]}. Write its whole path."
                )
            is_number = re.fullmatch(r"[-+]?[0-9.,\s]+([eE][-+]?[0-9]+)?%?", label)
            if (
                fold(label) in _MISSING
                or suffix(label) in SAMPLE_SUFFIXES
                or (is_number and not _INDEX.fullmatch(label))
            ):
                raise InputError(
                    f"{where}: {label[:80]!r} is not a class. Give its index, from 0, or its name. Other targets"
                    " go in target_0."
                )
            if seen.setdefault(key, label) != label:
                raise InputError(f"{where}: {key} has a second label, {label[:80]!r}. Give each sample one.")
            yield key, label


def _tidy(label: str) -> str:
    """Undoes what an editor or a number format may do to a label, such as wide digits or 2.000e+00."""
    label = unicodedata.normalize("NFKC", label).strip()
    if re.fullmatch(r"[0-9](\.[0-9]+)?[eE]\+0?[0-8]", label) and float(label).is_integer():
        return str(int(float(label)))
    return label


def _cell(row: Sequence[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _headed(heading: Sequence[str], words: set[str]) -> list[int]:
    return [at for at, cell in enumerate(heading) if words.intersection(words_of(cell)) and "." not in cell]
