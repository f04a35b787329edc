"""A scenario's outputs, and what they are held to: expected/ and the tolerances in workload.toml."""

from collections.abc import Mapping

from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean
from nxlab.workloads.contents import NamedFile
from nxlab.workloads.folders import Folder, clean, fold, refuse_clashes, suffix
from nxlab.workloads.info import Settings, load_settings
from nxlab.workloads.scenario import EXPECTED, PLACEHOLDER, SETTINGS, Entry, Scenario


def outputs_of(scenario: Scenario, notes: list[str]) -> dict[str, Entry]:
    """By `dst`, which is rewritten in its clean form."""
    outputs: list[tuple[str, Entry]] = []
    for resource in scenario.resources.values():
        if (dst := resource.path("dst")) is None:
            continue
        if PLACEHOLDER in dst:
            raise InputError(
                f"{resource.where}: 'dst' is still the placeholder {dst}. Name a file there, such as"
                " output.npy, or remove the key."
            )
        if dst == "." or resource.fields["dst"].endswith(("/", "\\")):
            raise InputError(f"{resource.where}: 'dst' names a folder. Name a file.")
        if resource.kind == "image" and suffix(dst) not in (".png", ".dds"):
            raise InputError(f"{resource.where}: the runner saves an image as .png or .dds, not as {dst}.")
        resource.fields["dst"] = dst
        outputs.append((dst, resource))
    refuse_clashes([dst for dst, _ in outputs], scenario.name)
    if not outputs:
        notes.append(
            "The scenario saves no output, so none can be checked. To check one, give it a `dst`, and put"
            f" its right value in {EXPECTED}/ under that name."
        )
    return dict(outputs)


def files(
    outputs: Mapping[str, Entry], folder: Folder, changed_by: str | None, notes: list[str]
) -> dict[str, NamedFile]:
    """The expected values, by `dst`. `changed_by` is the option, if any, that made them wrong."""
    found = {dst: key for dst in outputs if (key := folder.find(f"{EXPECTED}/{dst}"))}
    if found and changed_by:
        notes.append(f"The expected outputs were dropped because {changed_by} changed an input.")
        return {}
    top = folder.locate(EXPECTED)
    spare = sorted(set(folder.walk(top)) - set(found.values())) if top else []
    if spare and not changed_by and (lacking := [dst for dst in outputs if dst not in found]):
        raise InputError(
            f"{spare[0]} is not named after any output, and there is no {EXPECTED}/{lacking[0]}."
            " Rename it if it is that output's right value, or else remove it."
        )
    return {dst: NamedFile(key, folder.path(key)) for dst, key in found.items()}


def settings(outputs: Mapping[str, Entry], folder: Folder, scenario_name: str) -> Settings:
    key = folder.find(SETTINGS)
    if not key:
        return Settings()
    loaded = load_settings(folder.path(key), key)
    by_name = {fold(dst): dst for dst in outputs}
    tolerances = {}
    for written, tolerance in loaded.output_tolerances.items():
        dst = by_name.get(fold(clean(written, key)))
        if dst is None:
            raise InputError(
                f'{key}: [tolerance."{written}"] names no output of {scenario_name}.'
                + did_you_mean(written, outputs)
            )
        tolerances[dst] = tolerance
    return loaded.model_copy(update={"output_tolerances": tolerances})
