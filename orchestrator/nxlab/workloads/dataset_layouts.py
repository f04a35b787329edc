"""Tells from their names which of a folder's files are inputs, targets and classes, and puts them in order.

A folder that could be read in two ways is refused, since the wrong way would give scores that look right.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from nxlab.errors import InputError
from nxlab.workloads import dataset_labels
from nxlab.workloads.dataset_sources import (
    INPUT_WORDS,
    SAMPLE_SUFFIXES,
    SPLIT_WORDS,
    STACK_SUFFIXES,
    TARGET_WORDS,
    column_of,
    is_table,
    words_of,
)
from nxlab.workloads.folders import fold, suffix

NAMING = "Call them input_0, input_1, ... and target_0, ..., by position in the model."

_PAIRING = "Put the inputs in input_0/ and the targets in target_0/, under the same names."
_PLAIN_TARGETS = {"gt", "groundtruth", "label", "labels", "target", "targets"}
# These mark a target only beside its input, as they are also the names of things.
_PARTNER_WORDS = TARGET_WORDS | {
    "hr",
    "hq",
    "high",
    "clean",
    "sharp",
    "ref",
    "reference",
    "out",
    "output",
    "y",
}
_NUMBER = r"(?:(?<![^_=/ ])-)?[0-9]{1,18}"


@dataclass
class Layout:
    stacks: list[tuple[str, str]] = field(default_factory=list)  # a column, and the .npy with all its samples
    samples: list[tuple[str, list[str]]] = field(default_factory=list)  # a column, and a file for each sample
    labels: list[int] | None = None
    classes: list[str] = field(default_factory=list)  # their names, where they have any


def of(name: str, files: Mapping[str, Path]) -> Layout:
    keys = sorted((key for key in files if suffix(key) in SAMPLE_SUFFIXES), key=_in_order)
    tables = dataset_labels.Tables.read(name, {key: path for key, path in files.items() if is_table(key)})
    top, groups = "", _by_folder(keys, "")
    while len(groups) == 1 and (only := next(iter(groups))) and not column_of(only):
        top += f"{only}/"  # such as val/, or the folder that an archive unpacks to
        groups = _by_folder(keys, top)
    reader, loose = _Reader(name, top, tables), groups.pop("", [])
    if any(map(column_of, [*groups, *(_stem(key) for key in loose if suffix(key) in STACK_SUFFIXES)])):
        return reader.named(loose, groups)
    if not keys:
        return Layout()
    reader.refuse_other_folders(groups)
    if len(groups) > 1 and not loose and not tables.has_labels:
        return reader.classes(groups)
    if groups and not tables.has_labels:
        raise InputError(
            f"{name} holds both files ({loose[0]}) and folders ({top}{min(groups)}). Keep the samples"
            " in the folder itself, in input_0/ and target_0/, or in one folder for each class."
        )
    reader.refuse_mixed_roles(keys, is_named=tables.has_labels)
    return reader.labelled(Layout(samples=[("input_0", in_sequence(keys))]))


@dataclass(frozen=True)
class _Reader:
    name: str
    top: str  # the folders that hold everything, with a last slash
    tables: dataset_labels.Tables

    def named(self, loose: Sequence[str], groups: Mapping[str, list[str]]) -> Layout:
        """Reads a folder of input_N and target_N."""
        stacks = {
            key: column
            for key in loose
            if suffix(key) in STACK_SUFFIXES and (column := column_of(_stem(key)))
        }
        columns = {folder: column for folder in groups if (column := column_of(folder))}
        if others := [*(key for key in loose if key not in stacks), *(groups.keys() - columns)]:
            raise InputError(f"{self.name} also holds {min(others)}. Remove it, or rename it. {NAMING}")
        ordered = {folder: in_sequence(groups[folder]) for folder in sorted(columns, key=columns.__getitem__)}
        for keys in ordered.values():
            self.refuse_mixed_roles(keys, is_named=True)
        self._check_pairs(ordered)
        samples = [(columns[folder], keys) for folder, keys in ordered.items()]
        return self.labelled(Layout([(column, key) for key, column in stacks.items()], samples))

    def labelled(self, layout: Layout) -> Layout:
        if self.tables.has_labels:
            keys = max((keys for _, keys in layout.samples), key=len, default=[])
            layout.labels, layout.classes = self.tables.labels_of(keys)
        elif not any(column.startswith("target") for column, _ in (*layout.stacks, *layout.samples)):
            self.tables.refuse_unused()
        return layout

    def classes(self, groups: Mapping[str, list[str]]) -> Layout:
        """Folders are numbered by a list of classes, or by their own numbers, or as torchvision does."""
        for keys in groups.values():
            self.refuse_mixed_roles(keys, is_named=True)
        numbers, names = self.tables.numbers_of(list(groups), "a folder")
        folders = sorted(groups, key=numbers.__getitem__)
        is_complete = list(map(numbers.get, folders)) == list(range(len(folders)))
        if not names and is_complete and folders != sorted(folders):
            raise InputError(
                f"{self.name} has folders from {folders[0]} to {folders[-1]}, and torchvision's ImageFolder counts"
                " 10 before 2. If each number is the model's index, pad them, as in 02. Otherwise list the"
                " folders in classes.txt, in the model's order."
            )
        keys = [key for folder in folders for key in groups[folder]]
        labels = [numbers[folder] for folder in folders for _ in groups[folder]]
        return Layout([], [("input_0", keys)], labels, names)

    def refuse_other_folders(self, groups: Mapping[str, list[str]]) -> None:
        """Splits, or inputs beside targets, would pass for a model's classes. "train" alone may be a class."""
        inner = {
            folder: set(_by_folder(keys, f"{self.top}{folder}/")) - {""} for folder, keys in groups.items()
        }
        shared = Counter(one for below in inner.values() for one in below)
        nested = [
            folder
            for folder, below in inner.items()
            if len(below) > 1 and any(shared[one] > 1 for one in below)
        ]
        splits = [folder for folder in groups if SPLIT_WORDS.intersection(words_of(folder))]
        is_split = 1 < len(splits) >= len(groups) / 2 or any(len(inner[folder]) > 1 for folder in splits)
        if parts := splits if is_split else [] if self.tables.has_labels else nested:
            scored = max(parts, key=lambda folder: ("train" not in fold(folder), folder))
            raise InputError(
                f"{self.name} holds {' and '.join(list(groups)[:4])}, which look like parts of a data set and not"
                f" classes. Give one of them, as in {self.name}/{self.top}{scored}."
            )
        words = {folder: set(words_of(folder)) for folder in groups}
        targets = [folder for folder in groups if words[folder] & (TARGET_WORDS | {"hr", "hq"})]
        inputs = [folder for folder in groups if words[folder] & INPUT_WORDS and folder not in targets]
        plain = [folder for folder in targets if words[folder] <= _PLAIN_TARGETS]
        if len(groups) <= 4 and not self.tables.listing and (plain or (targets and inputs)):
            raise InputError(
                f"{self.name} holds {' and '.join(groups)}, which look like inputs and targets, and not classes."
                " Call them input_0 and target_0, by position in the model. If they are classes, list them in"
                " classes.txt."
            )

    def refuse_mixed_roles(self, keys: Sequence[str], *, is_named: bool) -> None:
        """Targets that lie among their inputs would be run as inputs. `is_named`: the user has said what they are."""
        words = {key: words_of(_stem(key)) for key in keys}
        common = set.intersection(*map(set, words.values()))
        marked = {key: set(own) - common for key, own in words.items()}
        by_sample: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for key, own in words.items():
            rest = (word for word in own if word not in _PARTNER_WORDS and word not in INPUT_WORDS)
            by_sample[(posixpath.dirname(key), *rest)].append(key)
        found = [
            key
            for key in keys
            if "gt" in marked[key] or (marked[key] and _PLAIN_TARGETS.issuperset(words[key]))
        ]
        found += [
            key
            for pair in by_sample.values()
            for key in pair
            if marked[key] & _PARTNER_WORDS and any(marked[key] != marked[other] for other in pair)
        ]
        if found:
            raise InputError(f"In {self.name}, {found[0]} looks like a target among the inputs. {_PAIRING}")
        endings: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            number, ending = re.split(r"(?=[^0-9]*$)", posixpath.splitext(key)[0], maxsplit=1)
            endings[number].add(ending)
        first = next(iter(endings.values()))
        if not is_named and len(endings) > 1 < len(first) and all(own == first for own in endings.values()):
            raise InputError(
                f"In {self.name}, each number has several files, such as {keys[0]} and {keys[1]}. {_PAIRING}"
                " If they are all inputs, put them all in input_0/."
            )

    def _check_pairs(self, groups: Mapping[str, list[str]]) -> None:
        """Files are paired in the order of their names, so one that is missing would shift all the rest."""
        stems = {
            folder: [posixpath.splitext(key)[0].removeprefix(f"{self.top}{folder}/") for key in keys]
            for folder, keys in groups.items()
            if len(keys) > 1
        }
        for folder, own in stems.items():
            for other, theirs in stems.items():
                if lone := min(set(own) - set(theirs), key=_in_order, default=None):
                    raise InputError(
                        f"{self.name} has {folder}/{lone} but no {other}/{lone}. Give each sample's files"
                        " the same name."
                    )


def _by_folder(keys: Iterable[str], top: str) -> dict[str, list[str]]:
    """Groups the files by the folder directly under `top`, which is "" for a file that lies there."""
    groups: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        folder, slash, _ = key.removeprefix(top).partition("/")
        groups[folder if slash else ""].append(key)
    return dict(groups)


def _stem(key: str) -> str:
    return posixpath.splitext(posixpath.basename(key))[0]


def _in_order(key: str) -> list[tuple[str, int]]:
    """Puts frame2 before frame10. Stored series of scores depend on this order."""
    parts = re.findall(r"([^0-9]*)([0-9]{0,18})", posixpath.splitext(key)[0])
    return [*((text, int(digits or -1)) for text, digits in parts), (key, 0)]


def in_sequence(keys: Collection[str]) -> list[str]:
    """Orders by the numbers in the names, with their signs and fractions, however the words round them are spelt."""
    stems = {key: posixpath.splitext(key)[0] for key in keys}
    fractions = {one for stem in stems.values() for one in re.findall(r"(?<=[0-9]\.)[0-9]+", stem)}
    # 1.10 beside 1.9 counts, as a version or a scene's frame does: nobody would write that fraction so.
    is_count = len(set(map(len, fractions))) > 1 and any(
        re.fullmatch("[1-9][0-9]*0", one) for one in fractions
    )
    is_count = is_count or any(re.search(r"[0-9]\.[0-9]+\.[0-9]", stem) for stem in stems.values())
    number = f"({_NUMBER})" if is_count else rf"({_NUMBER}(?:\.[0-9]{{1,18}})?)"
    parts = {key: re.split(number, stem) for key, stem in stems.items()}

    def plain(text: str) -> str:
        return fold(text).strip(" _-")

    # Each word takes one of its spellings, which leaves the order of other names as it is.
    texts = sorted({text for own in parts.values() for text in own[::2]}, reverse=True)
    spelling = {plain(text): text for text in texts}

    def place(key: str) -> tuple[list[tuple[str, Decimal]], str]:
        pairs = zip(parts[key][::2], [*parts[key][1::2], "-Infinity"], strict=True)
        return [(spelling[plain(text)], Decimal(digits)) for text, digits in pairs], key

    return sorted(keys, key=place)
