"""Reads a subject whose scenario names models, and refuses all that can be refused before they are exported."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from nxlab.errors import InputError, LabError
from nxlab.runtimes.interface import NamedFile
from nxlab.runtimes.scenario.assembly import Parts
from nxlab.spec import measurement
from nxlab.spec.options import Subject, UploadedFile
from nxlab.store.blobs import Blobs
from nxlab.store.records import Side
from nxlab.userfiles import did_you_mean
from nxlab.workloads import options, shaders
from nxlab.workloads.folders import Uploaded, clean, suffix
from nxlab.workloads.formats import FORMATS, format_of
from nxlab.workloads.scenario import PROGRAM, SCENARIO, VGF_COMMANDS, Scenario
from nxlab.workloads.scenario_models import (
    UPLOADED,
    identifier,
    include_of,
    models_of,
    names_a_model,
    split_src,
)

_OF_ANY_PRECISION = ("params", "toolchain", "requirements", "shapes")


@dataclass(frozen=True)
class Draft:
    subject: Subject
    parts: Parts
    models: dict[str, Subject]  # by uid, with the options that do not depend on the precision

    def quantising(self, uid: str) -> Subject:
        """Gives the options of the model's final export. Its samples come from the scenario."""
        given = measurement.changing(self.subject, "export")
        more = {key: value for key, value in given.items() if key not in (*_OF_ANY_PRECISION, "calibration")}
        more |= {
            key: self._addressed(value, uid) for key, value in more.items() if isinstance(value, list | dict)
        }
        usual = {"default_precision": self.subject.get("default_precision", "int8")}
        return cast(Subject, {**self.models[uid], **usual, **{key: one for key, one in more.items() if one}})

    def _addressed(self, values: Any, uid: str) -> Any:
        return _addressed(values, uid, list(self.models))


def is_pipeline(subject: Subject | None) -> bool:
    """Says whether what a side exports is a scenario."""
    return subject is not None and suffix(subject["upload"]["entry"]) == ".json"


def brings_a_model(subject: Subject) -> bool:
    return any(names_a_model(file["name"]) for file in subject.get("replace", {}).values())


def revised(earlier: Side, subject: Subject, workload: dict[str, str]) -> Subject:
    """Gives what to export when --replace changes an earlier job. `workload` is that job's, by path."""
    upload = {"name": earlier.name, "entry": SCENARIO, "files": workload}
    base: dict[str, Any] = dict(earlier.model or {}) if is_pipeline(earlier.model) else {"upload": upload}
    given = {key: value for key, value in subject.items() if key not in ("job", "published")}
    merged = {key: base.get(key, {}) | given[key] for key in ("inputs", "replace", "params") if key in given}
    return cast(Subject, base | given | merged)


def of(blobs: Blobs, subject: Subject) -> Draft | None:
    """Gives None unless the upload is a scenario that has a model, once --replace is applied."""
    upload = subject["upload"]
    top, name = posixpath.split(upload["entry"])
    if not is_pipeline(subject) or name == PROGRAM:
        return None
    prefix = f"{top}/" if top else ""
    manifest = {
        key.removeprefix(prefix): one for key, one in upload["files"].items() if key.startswith(prefix)
    }
    scenario = Scenario.load(blobs.file(manifest[name], name).path, name, open_formats=True)
    if not (models_of(scenario) or brings_a_model(subject)):
        return None
    inputs, replaced = _apply_options(blobs, subject, scenario, manifest)
    if not (sources := models_of(scenario)):
        return None
    _check(subject, scenario, sources)
    files = {key: file.path for key, file in blobs.files(manifest).items()}
    folder = Uploaded(files)
    models = {
        uid: _replacing(replaced[uid]) if uid in replaced else _named(scenario, uid, manifest, folder)
        for uid in sources
    }
    for uid, model in models.items():
        model.update(_own_options(subject, uid, models))
    unused = {one.uid for one in scenario.unused_shaders}
    for entry in scenario.resources.values():
        if (
            entry.is_shader_source
            and entry.uid not in unused
            and (key := folder.find(entry.path("src") or ""))
        ):
            shaders.inline(entry, files[key], key, folder, written_by_lab=list(map(include_of, models)))
    own = {key: path for key, path in files.items() if not key.startswith(f"{UPLOADED}/") and key != name}
    return Draft(subject, Parts(scenario, own, inputs), models)


def model_files(blobs: Blobs, subject: Subject) -> dict[str, str]:
    """Gives the models' files by the names that their layers have. A name that two files share is left out."""
    try:
        draft = of(blobs, subject)
    except LabError:  # gc has taken the upload
        return {}
    pairs = {
        pair for one in (draft.models.values() if draft else ()) for pair in one["upload"]["files"].items()
    }
    counts = Counter(name for name, _ in pairs)
    return {name: sha256 for name, sha256 in sorted(pairs) if counts[name] == 1}


def _apply_options(
    blobs: Blobs, subject: Subject, scenario: Scenario, manifest: dict[str, str]
) -> tuple[dict[str, NamedFile], dict[str, UploadedFile]]:
    """Puts what --replace gives into the scenario and the manifest. Returns the inputs, and the other files, by uid."""
    resources = list(scenario.resources.values())
    takes = list(filter(options.is_input, resources))
    replaceable = [one for one in resources if "src" in one.fields or one in takes]
    positions = {str(position): one.uid for position, one in enumerate(takes)}
    chosen = [
        *(
            (options.choose(word, replaceable, "--replace", {}), one)
            for word, one in subject.get("replace", {}).items()
        ),
        *(
            (options.choose(word, takes, "--input", positions), one)
            for word, one in subject.get("inputs", {}).items()
        ),
    ]
    inputs, replaced = {}, {}
    for number, (entry, file) in enumerate(chosen):
        name = clean(posixpath.basename(file["name"].replace("\\", "/")), "--replace")
        if names_a_model(name) and entry.kind != "graph":
            raise InputError(f"--replace: {name} is a model, but {entry.where} is no graph.")
        if entry in takes:
            inputs[entry.uid] = NamedFile(name, blobs.file(file["sha256"], name).path)
            continue
        if entry.kind == "shader" and (home := posixpath.dirname(entry.path("src") or "")):
            entry.fields["include_dirs"] = [
                *entry.fields.get("include_dirs", ()),
                home,
            ]  # as for the original
        entry.fields["src"] = key = name if name not in manifest else f"replaced/{number}/{name}"
        manifest[key], replaced[entry.uid] = file["sha256"], file
    return inputs, replaced


def _check(subject: Subject, scenario: Scenario, sources: Mapping[str, str]) -> None:
    if (backend := subject.get("backend", "nx")) != "nx":
        raise InputError(
            f"--backend {backend} runs no shaders, so it cannot run a scenario. Submit the model alone."
        )
    dispatches = [one for one in scenario.commands if one.kind in VGF_COMMANDS]
    names: dict[str, str] = {}
    for uid in sources:
        where = scenario.resources[uid].where
        if not any(one.fields["graph_ref"] == uid for one in dispatches):
            raise InputError(
                f"{where} is a model that no 'dispatch_graph' runs. Add one, or remove the model."
            )
        if (other := names.setdefault(identifier(uid).upper(), uid)) != uid:
            raise InputError(f"{where} would have the same macros as {other!r}. Rename one.")
    bound = {
        binding["resource_ref"]
        for one in dispatches
        if one.fields["graph_ref"] in sources
        for binding in one.fields["bindings"]
    }
    scenario.require_formats(unless=bound)


def _replacing(file: UploadedFile) -> Subject:
    name, function = split_src(file["name"])
    upload = {
        "name": name,
        "entry": file.get("entry", name),
        "files": file.get("files", {name: file["sha256"]}),
    }
    return cast(Subject, {"upload": upload} | ({"function": function} if function else {}))


def _named(scenario: Scenario, uid: str, manifest: Mapping[str, str], folder: Uploaded) -> Subject:
    """The client sends each model's files apart. Through the API they may simply lie beside the scenario."""
    src, function = split_src(scenario.resources[uid].path("src") or "")
    if not (key := folder.find(src)):
        raise InputError(
            f"{scenario.resources[uid].where}: the file {src} is missing. Put it there, relative to the scenario,"
            f" or give `--replace {uid}=FILE`.{did_you_mean(src, folder.walk(''))}"
        )
    prefix = f"{UPLOADED}/{key}/"
    files = {name.removeprefix(prefix): one for name, one in manifest.items() if name.startswith(prefix)}
    alike = [
        name
        for name, one in files.items()
        if (posixpath.basename(name), one) == (posixpath.basename(key), manifest[key])
    ]
    upload = {"name": src, "entry": alike[0] if alike else key, "files": files if alike else dict(manifest)}
    return cast(Subject, {"upload": upload} | ({"function": function} if function else {}))


def _own_options(subject: Subject, uid: str, models: Mapping[str, Subject]) -> Subject:
    """An option that names no model goes to those that can take it. If none can, they refuse it."""
    formats = {one: format_of(model["upload"]["entry"]) for one, model in models.items()}
    bundled = {name for one in FORMATS for name in one.toolchains}
    toolchain = subject.get("toolchain")
    takers = {
        "params": [one for one, form in formats.items() if form and form.suffix == ".py"],
        "shapes": [one for one, form in formats.items() if form and form.takes_shapes],
        "toolchain": [
            one
            for one, form in formats.items()
            if toolchain not in bundled or (form and toolchain in form.toolchains)
        ],
        "requirements": list(models),
    }
    own: dict[str, Any] = {}
    for key, able in takers.items():
        value, is_taker = subject.get(key), uid in (able or models)
        if key in ("params", "shapes"):
            own[key] = _addressed(value or [], uid, list(models), takes_plain=is_taker)
        elif is_taker:
            own[key] = value
    return cast(Subject, {key: value for key, value in own.items() if value})


def _addressed(values: Any, uid: str, uids: list[str], *, takes_plain: bool = True) -> Any:
    """Picks what is meant for one model. `UID.` in front of a value, or of a parameter's name, says which."""

    def own(text: str) -> str | None:
        owner = max((one for one in uids if text.startswith(f"{one}.")), key=len, default=None)
        return (
            text.removeprefix(f"{uid}.") if owner == uid else text if owner is None and takes_plain else None
        )

    if isinstance(values, dict):
        # One that names the model comes last, and so wins.
        ordered = sorted(values, key=lambda key: key.startswith(f"{uid}."))
        return {name: values[key] for key in ordered if (name := own(key)) is not None}
    return [text for one in values if (text := own(one)) is not None]
