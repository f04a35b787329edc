"""Finds a sequence's clips, and brings a renderer's layouts to those that `dataset_layouts` reads."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean
from nxlab.workloads import arrays, dataset_roles, tensor_files
from nxlab.workloads.arrays import Values
from nxlab.workloads.dataset_layouts import NAMING, in_sequence
from nxlab.workloads.dataset_roles import CUTS
from nxlab.workloads.dataset_sources import SPLIT_WORDS, column_of, words_of
from nxlab.workloads.folders import suffix
from nxlab.workloads.tensor_files import Tensor

CLIP = "clip"  # the array that numbers each frame's clip


@dataclass(frozen=True)
class Stacked:
    """These are .safetensors files, each of which stacks the frames of a clip."""

    columns: dict[str, list[Tensor]] = field(default_factory=dict)
    clips: list[int] = field(default_factory=list)  # of each frame
    names: list[str] = field(default_factory=list)


def roles_in(name: str, files: Mapping[str, Path]) -> dict[str, str]:
    if dataset_roles.FILE not in files:
        return {}
    roles = dataset_roles.read(files[dataset_roles.FILE], shown := f"{name}/{dataset_roles.FILE}")
    if wrong := [role for role in roles if role != CUTS and column_of(role) != role]:
        raise InputError(f"{shown} has the key {wrong[0][:80]!r}. {NAMING} The only other key is {CUTS}.")
    return roles


def by_column(name: str, keys: Sequence[str], roles: Mapping[str, str]) -> dict[str, str]:
    """Maps each file's name as COLUMN/CLIP/FRAME to its own, where the folder is laid out in another way."""
    if found := dataset_roles.files_of(roles, keys, f"{name}/{dataset_roles.FILE}"):
        if CUTS in found:
            raise InputError(f"In {name}, {CUTS} is for .safetensors files. Give each clip a folder instead.")
        return {role + key.removeprefix(roles[role]): key for role, own in found.items() for key in own}
    parts = [key.split("/", 2) for key in keys]
    is_by_clip = all(len(one) == 3 and column_of(one[1]) and not column_of(one[0]) for one in parts)
    clips = {one[0] for one in parts}
    if is_by_clip and len(clips) > 1 and not any(SPLIT_WORDS.intersection(words_of(one)) for one in clips):
        return {
            f"{column}/{clip}/{frame}": key for key, (clip, column, frame) in zip(keys, parts, strict=True)
        }
    return {key: key for key in keys}


def are_stacked(keys: Sequence[str]) -> bool:
    """Says whether these are files of whole clips, as opposed to those of one column."""
    words = (word for key in keys for word in posixpath.splitext(key)[0].split("/"))
    return {suffix(key) for key in keys} == {".safetensors"} and not any(map(column_of, words))


def stacked(files: Mapping[str, Path], roles: Mapping[str, str], folder: str = "") -> Stacked:
    """`folder` comes before each file's name in messages."""
    result = Stacked()
    parts = sorted({part for key in files for part in posixpath.splitext(key)[0].split("/")})
    splits = {word: part for part in parts for word in SPLIT_WORDS.intersection(words_of(part))}
    if len(set(splits.values())) > 1:
        raise InputError(
            f"{folder.rstrip('/')} holds {' and '.join(sorted(set(splits.values())))}, which look like parts of a"
            " data set and not clips. Give a folder that holds only the part to score."
        )
    for key in in_sequence(files):
        held = _by_role(tensor_files.tensors_in(files[key], folder + key), roles, folder + key)
        marks = {role: held.pop(role) for role in (CLIP, CUTS) if role in held}
        if result.names and held.keys() != result.columns.keys():
            lone = min(held.keys() ^ result.columns.keys())
            raise InputError(
                f"Only some of the files have {lone}, and {folder}{key} differs. Give it in all or none."
            )
        frames = max(tensor.shape[0] for tensor in held.values())
        # In a file by itself, one row may be a sequence's first state.
        if short := [one for one in held.values() if one.shape[0] != frames and len(files) > 1]:
            raise InputError(
                f"{short[0]} has {short[0].shape[0]} frames, and another tensor there has {frames}."
            )
        for column, tensor in held.items():
            result.columns.setdefault(column, []).append(tensor)
        is_start = np.arange(frames) == 0
        for role, tensor in marks.items():
            values = one_each(np.concatenate(list(tensor.chunks())), frames, str(tensor))
            is_start |= values != 0 if role == CUTS else starts(values, str(tensor))
        result.clips.extend((np.cumsum(is_start) + (result.clips[-1] if result.clips else -1)).tolist())
        result.names.extend(f"{key}#{frame}" for frame in range(frames))
    return result


def _by_role(tensors: Mapping[str, Tensor], roles: Mapping[str, str], file: str) -> dict[str, Tensor]:
    listed = ", ".join(sorted(tensors)[:30]) or "no tensor"
    if lacking := [source for source in roles.values() if source not in tensors]:
        raise InputError(f"{file} has no {lacking[0]!r}.{did_you_mean(lacking[0], tensors)} It has {listed}.")
    if roles and CLIP in tensors:
        roles = {**roles, CLIP: CLIP}
    roles = roles or {column_of(key) or key: key for key in tensors}
    if not any(map(column_of, roles)) or any(
        not column_of(role) and role not in (CLIP, CUTS) for role in roles
    ):
        raise InputError(
            f"{file} has {listed}. {NAMING} Or give its folder, with a {dataset_roles.FILE} that says which is"
            ' which, as in input_0 = "colour_linear".'
        )
    if scalars := [tensors[source] for source in roles.values() if not tensors[source].shape]:
        raise InputError(f"{scalars[0]} is one number. Its first axis should count the frames.")
    return {role: tensors[source] for role, source in roles.items()}


def one_each(values: Values, frames: int, shown: str) -> Values:
    if values.size != frames:
        raise InputError(
            f"{shown} is {arrays.describe(values.shape)}. Give one number for each of the {frames} frames."
        )
    return values.ravel()


def starts(clips: Values, shown: str) -> Values:
    """Marks the frames that start a clip. A clip that comes back shows that the frames were shuffled."""
    is_start = np.concatenate([[True], clips[1:] != clips[:-1]])
    if is_start.sum() != len(np.unique(clips)):
        raise InputError(
            f"In {shown}, a clip's frames do not follow each other. Save each clip whole, in order."
        )
    return is_start


def of_folders(names: Sequence[str]) -> Values:
    """Numbers the folders within input_N, each of which is a clip."""
    folders = [posixpath.dirname(name) for name in names]
    return np.cumsum(
        [folder != before for folder, before in zip(folders, folders[:1] + folders, strict=False)]
    )
