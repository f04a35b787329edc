"""Exports a scenario's models and makes one workload of them, which the rest of the lab takes as a model's export."""

import contextlib
import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.export import ExportReport, ExportWarning, OutputDifference
from nxlab.errors import InputError
from nxlab.export.exporter import with_time
from nxlab.jobs.pipelines import calibration, drafts, expectations, floats
from nxlab.jobs.pipelines.calibration import Source, Tapped
from nxlab.jobs.pipelines.drafts import Draft
from nxlab.jobs.pipelines.floats import FloatForm
from nxlab.jobs.quality import sources, stored_sets
from nxlab.jobs.quality.evaluation import EXAMPLE_FOLDER
from nxlab.jobs.submit.subjects import Subjects
from nxlab.quality import scores
from nxlab.quality.output_values import real_values
from nxlab.runtimes.scenario import contents, reference
from nxlab.runtimes.scenario.assembly import Assembled, Assembly, Parts, folder_of
from nxlab.runtimes.scenario.wiring import ModelExport, Wiring
from nxlab.spec import measurement
from nxlab.spec.options import OPTIONS, Subject, Upload
from nxlab.store.artifacts import files_under
from nxlab.store.records import Side
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.folders import Uploaded, suffix
from nxlab.workloads.formats import format_of
from nxlab.workloads.info import Tolerance
from nxlab.workloads.python_mentions import defines
from nxlab.workloads.scenario import CALIBRATED, EXPECTED, EXPORT_RECORD, SCENARIO, SETTINGS, Scenario
from nxlab_agent.contract import Progress

SOURCES = "sources"  # in an export: the shaders as they were written, with the models' includes
# A model's example is often noise, which says nothing once the scenario has shown what the model is really given.
_ABOUT_ITS_EXAMPLE = ("poor-quantisation", "calibration-misfit")
_OWN_INPUTS = "the scenario's own inputs"
_ON_OWN_INPUTS = (
    "CALIBRATED ON THE SCENARIO'S OWN INPUTS ALONE: the ranges fit that one frame, so this export is good for timing"
    " and not for accuracy. Give real inputs with --dataset or --calibration, or a calibration() in the model's file."
)


def export(
    subjects: Subjects, side: Side, progress: Progress, cancel: threading.Event, *, validate: bool
) -> Side:
    """Gives the side its export, as `Subjects.export` does for a model."""
    draft = drafts.of(subjects.blobs, side.model) if side.model else None
    assert draft  # as it was when the job was submitted
    with subjects.library.artifacts.scratch() as scratch:
        report, files, float_files = _Export(subjects, draft, scratch, progress, cancel, validate).run()
        blobs = {name: subjects.blobs.put(path) for name, path in sorted(files.items())}
    has_same_samples = all(side.subject.get(key) == draft.subject.get(key) for key in ("dataset", "feed"))
    return subjects.with_export(
        replace(side, export_files=blobs, float_files=float_files if has_same_samples else {}), report
    )


@dataclass
class _Export:
    subjects: Subjects
    draft: Draft
    scratch: Path
    progress: Progress
    cancel: threading.Event
    validate: bool

    def run(self) -> tuple[ExportReport, dict[str, Path], dict[str, str]]:
        """Returns the report, the export's files, and the float outputs for the whole data set, if it was run."""
        exact, to_quantise = self._in_float()
        tapped = Assembly(self.draft.parts, exact, self.scratch, as_float=True, tapped=True).assemble()
        with with_time(self.progress) as progress:
            form = FloatForm(
                self.subjects.library.artifacts,
                self.subjects.reference,
                tapped.workload,
                progress,
                self.cancel,
            )
            inputs = self._own_inputs(tapped)
            prints = [[None if one is None else stored_sets.fingerprint(one) for one in inputs]]
            own = Tapped("example", _OWN_INPUTS, form, tapped.taps, form.on_own_inputs(), [0], prints)
            given, data = (
                self._tapped(source, own) if to_quantise else None for source in ("calibration", "dataset")
            )
        # A blank frame is a fair example, and a small input beside it, such as a jitter, may or may not vary.
        largest = max((one for one in inputs if one is not None), key=np.size, default=None)
        for uid in exact:
            if largest is not None and largest.min() < largest.max():
                own.require_varied(uid)
            if data and data.rows:
                data.require_varied(uid)
        chosen = {uid: self._calibrating(uid, given, data, own) for uid in to_quantise}
        if any(chosen.values()):
            self._refuse_own_state(exact)
        exports = exact | {uid: self._quantised(uid, exact[uid], chosen[uid]) for uid in to_quantise}
        warnings = [
            warning
            for uid, one in exports.items()
            for samples in [data if data and data.rows else own]
            for warning in samples.check(uid, one, calibrated=chosen.get(uid) is not None)
        ]

        def assembled(parts: Parts = self.draft.parts, **how: bool) -> Assembled:
            return Assembly(parts, exports, self.scratch, **how).assemble()

        final = assembled()
        dithered = expectations.filtered_otherwise(
            self.draft.parts, zip(tapped.boundary.inputs, inputs, strict=True), self.scratch
        )
        with with_time(self.progress) as progress:
            expected = expectations.of(
                replace(form, progress=progress),
                final,
                assembled(dithered, nudged=True),
                assembled(as_float=True) if final.has_scaled_shaders else None,
                self.scratch,
            )
        files = {
            **{
                f"{folder_of(uid)}/{name}": path
                for uid, one in exports.items()
                for name, path in files_under(one.folder).items()
            },
            **{f"{SOURCES}/{name}": path for name, path in final.sources.items()},
            **{f"{floats.FOLDER}/{name}": path for name, path in tapped.workload.files.items()},
            **{
                f"{EXAMPLE_FOLDER}/input_{at}.npy": self._saved(one[np.newaxis])
                for at, one in enumerate(inputs)
                if one is not None
            },
            **final.workload.files,
        }
        report = self._report(final, exports, chosen, own, warnings)
        report["expected_by"] = self._add_expected(final, expected, files)
        if to_quantise:
            report["against_float"] = self._against_float(expected, own, files) or None
            seen = [
                list(one.prints[row])
                for one in filter(None, (given, data, own))
                for row in sorted(self._spent(one, chosen, exports))
            ]
            files[CALIBRATED] = self._written(json.dumps(seen))
            report["example_judges"] = not self._spent(own, chosen, exports) and prints[0] not in seen
        files[EXPORT_RECORD] = self._written(json.dumps(report, indent=2) + "\n")
        return report, files, form.outputs(data.blobs) if data else {}

    def _refuse_own_state(self, exact: dict[str, ModelExport]) -> None:
        wiring = Wiring(self.draft.parts.scenario, exact, as_float=True)
        held = [uid for uid in wiring.by_tensor if wiring.is_read_first(uid)]
        if held := held or list(wiring.state_of_shaders(self.draft.parts.files)):
            raise InputError(
                f"{held[0]!r} is read before it is written, so each sample starts it from zero, and calibration would"
                " see nothing else. Split it into an input and an output with a `dst`, and join them with --feed."
            )

    def _export(self, uid: str, model: Subject) -> ModelExport:
        form = format_of(model["upload"]["entry"])
        validate = self.validate and form is not None and form.takes_validate
        request = self.subjects.export_request(model, validate)
        exported = self.subjects.exporter.export(
            request, lambda line: self.progress(f"{uid}: {line}"), self.cancel
        )
        if left_out := exported.report.get("left_out"):
            raise InputError(
                f"{request.entry} has {len(left_out)} operator(s) that only a CPU can run, so it cannot be a graph of"
                " a scenario. `nxlab export` names them: replace them, or move them into a shader."
            )
        return ModelExport(exported.folder, exported.report)

    def _in_float(self) -> tuple[dict[str, ModelExport], list[str]]:
        """Exports each model in float, or as it comes if it is quantised. Also returns those to quantise."""
        subject, exact, to_quantise = self.draft.subject, {}, []
        asked, has_choice = subject.get("precision"), False
        usual = "int8" if "calibration" in subject else subject.get("default_precision", "int8")
        for uid, model in self.draft.models.items():
            form = format_of(model["upload"]["entry"])
            is_open = form is not None and form.takes_precision
            first = self._export(uid, cast(Subject, {**model, "default_precision": "fp32"}))
            own = first.report["precision"] if first.report["precision_stated"] else None
            if first.report["calibration_samples"] is not None:  # its file states an integer precision
                first = self._export(uid, cast(Subject, {**model, "precision": "fp32"}))
            exact[uid] = first
            is_float = first.report["precision"].startswith("fp")
            has_choice |= is_open and is_float
            if is_open and is_float and not (asked or own or usual).startswith("fp"):
                to_quantise.append(uid)
            elif asked == "fp32" and not is_float:
                raise InputError(f"{model['upload']['entry']} is already quantised. Leave out --precision.")
        if not has_choice:
            self._refuse_quantising_options({one.report["precision"] for one in exact.values()})
        unused = [uid for uid in exact if uid not in to_quantise]
        layers = subject.get("layer_precision", ())
        if any(not to_quantise or one.startswith(tuple(f"{uid}." for uid in unused)) for one in layers):
            raise InputError(
                f"--layer-precision has no effect on {unused[0]!r}, which nxlab does not quantise here."
            )
        return exact, to_quantise

    def _refuse_quantising_options(self, precisions: set[str]) -> None:
        harmless = ("params", "toolchain", "requirements", "backend")
        for key, value in measurement.changing(self.draft.subject, "export").items():
            if value and key not in harmless and value not in (*precisions, "fp32"):
                raise InputError(
                    f"{OPTIONS[key].flag} has no effect, as nxlab can quantise no model of the scenario."
                )

    def _own_inputs(self, tapped: Assembled) -> list[Values | None]:
        files = tapped.workload.files
        resources = Scenario.load(files[SCENARIO], SCENARIO).resources
        found: list[Values | None] = [None] * len(tapped.boundary.inputs)
        for port in filter(floats.is_readable, tapped.boundary.inputs):
            if src := resources[port.uid].path("src"):
                with contextlib.suppress(InputError):  # the runner takes files that nxlab cannot decode
                    found[port.position] = real_values(port, files[src])
        return found

    def _tapped(self, source: Source, own: Tapped) -> Tapped | None:
        upload = cast(Upload | None, self.draft.subject.get(source))
        if upload is None:
            return None
        form, artifacts, feed = own.form, self.subjects.library.artifacts, self.draft.subject.get("feed", ())
        if suffix(upload["entry"]) == ".py":
            name, files = sources.generated(
                self.subjects, {"upload": upload}, form.boundary, feed, self.progress, self.cancel
            )
        else:
            name, files = upload["name"], stored_sets.unpacked(artifacts, upload)
        data = form.fitted(
            Dataset.open(name, {key: one.path for key, one in artifacts.blobs.files(files).items()}), feed
        )
        row_bytes = 4 * sum(port.size for port in form.boundary.outputs if floats.is_tap(port))
        rows = calibration.calibrating_rows(data, source, row_bytes)
        name = f"a part of {name}" if source == "dataset" else name
        return Tapped(
            source, name, form, own.taps, form.on(data, files, rows), rows, calibration.prints_of(data)
        )

    def _calibrating(self, uid: str, given: Tapped | None, data: Tapped | None, own: Tapped) -> Tapped | None:
        """Chooses in the order that a model by itself does. None leaves it to the model's own file."""
        upload = self.draft.models[uid]["upload"]
        source = self.subjects.blobs.path(upload["files"][upload["entry"]])
        is_code = suffix(upload["entry"]) == ".py"
        chosen = given or (
            None if is_code and defines(source, "calibration") else data if data and data.rows else own
        )
        if chosen is own and (own.is_blank(uid) or (is_code and defines(source, "dataset"))):
            return None
        if chosen:
            chosen.require_varied(uid)
        return chosen

    def _quantised(self, uid: str, exact: ModelExport, samples: Tapped | None) -> ModelExport:
        model = self.draft.quantising(uid)
        if samples:
            samples.check(uid, exact, calibrated=True)  # before the export, which takes longer
            model["calibration"] = samples.upload(uid, exact)
        return self._export(uid, model)

    def _spent(
        self, samples: Tapped, chosen: Mapping[str, Tapped | None], exports: Mapping[str, ModelExport]
    ) -> set[int]:
        """Finds the samples that calibrated any model."""
        rows = set(samples.rows) if any(one is samples for one in chosen.values()) else set()
        return rows.union(*(samples.seen_by(uid, exports[uid]) for uid in chosen))

    def _report(
        self,
        final: Assembled,
        exports: Mapping[str, ModelExport],
        chosen: Mapping[str, Tapped | None],
        own: Tapped,
        warnings: list[ExportWarning],
    ) -> ExportReport:
        reports = {uid: one.report for uid, one in exports.items()}
        first = next(iter(reports.values()))
        warnings += [
            ExportWarning(code=one["code"], message=f"{uid}: {one['message']}")
            for uid, report in reports.items()
            for one in report["warnings"]
            if not (chosen.get(uid) and one["code"] in _ABOUT_ITS_EXAMPLE)
        ]
        if any(one is own for one in chosen.values()):
            warnings.append(ExportWarning(code="calibrated-on-example", message=_ON_OWN_INPUTS))
        if final.conversions:
            said = (
                f"The lab added a dispatch that converts {'; '.join(dict.fromkeys(final.conversions))}, since a tensor"
                " has one format and scale. Each is timed, and every command now has its implicit barrier."
            )
            warnings.append(ExportWarning(code="converted", message=said))
        ways = [
            (one.source, one.name) if one else (reports[uid]["calibrated_by"], reports[uid]["calibrated_on"])
            for uid, one in chosen.items()
        ]
        # The weakest speaks for them all. A model's own dataset() is not the job's.
        by, on = min(
            ways,
            key=lambda way: ("example", "dataset", "calibration", None).index(way[0]),
            default=(None, None),
        )
        is_own_dataset = by == "dataset" and not any(one and one.source == by for one in chosen.values())
        counts = [count for uid in chosen if (count := reports[uid]["calibration_samples"])]
        validations = [one for report in reports.values() if (one := report["validation"])]
        return cast(
            ExportReport,
            {
                "schema_version": SCHEMA_VERSION,
                **final.record,
                "toolchain": first["toolchain"],
                "vgf_sha256": first["vgf_sha256"],
                "expected_by": None,
                "calibration_samples": min(counts, default=None),
                "calibrated_on": on,
                "calibrated_by": "calibration" if is_own_dataset else by,
                "held_out_samples": 0,
                "example_judges": True,
                "has_dataset": False,
                "precision_stated": "precision" in self.draft.subject
                or all(report["precision_stated"] for report in reports.values()),
                "lost_in": None,
                "against_float": None,
                "against_tosa": None,
                "validation": min(validations, key=lambda one: one["passed"], default=None),
                "warnings": warnings,
            },
        )

    def _add_expected(
        self, final: Assembled, expected: list[expectations.Expected], files: dict[str, Path]
    ) -> str:
        """The author's own expected values and tolerances come first. Returns what the outputs are held against."""
        parts, folder = self.draft.parts, Uploaded(self.draft.parts.files)
        outputs = contents.outputs_of(Scenario.load(final.workload.files[SCENARIO], SCENARIO), [])
        theirs = contents.expected_files(outputs, folder, "--input" if parts.inputs else None, [])
        settings = contents.read_settings(outputs, folder, parts.scenario.name)
        ours = {one.port.dst: one.tolerance for one in expected} if settings.tolerance == Tolerance() else {}
        settings = settings.model_copy(update={"output_tolerances": ours | settings.output_tolerances})
        files |= {f"{EXPECTED}/{one.port.dst}": one.path for one in expected}
        files |= {f"{EXPECTED}/{dst}": file.path for dst, file in theirs.items()}
        files[SETTINGS] = self._written(settings.canonical())
        is_ours = any(one.port.dst not in theirs for one in expected)
        return " and ".join([f"{EXPECTED}/"] * bool(theirs) + [reference.TITLE] * (is_ours or not theirs))

    def _against_float(
        self, expected: list[expectations.Expected], own: Tapped, files: dict[str, Path]
    ) -> list[OutputDifference]:
        found = []
        for one in expected:
            name = f"output_{one.port.position}.npy"
            exact, given = (
                np.load(self.subjects.blobs.path(own.blobs[name]))[0],
                real_values(one.port, one.path),
            )
            if exact.shape != given.shape:
                raise InputError(f"{one.port} has another shape in float than once it is quantised.")
            files[f"{EXAMPLE_FOLDER}/{name}"] = self._saved(exact)
            cosine = scores.cosine(given, exact) if given.any() and exact.any() else None
            error = float(np.abs(given.astype("f8") - exact).max())
            found.append(OutputDifference(uid=one.port.uid, cosine=cosine, max_error=error))
        return found

    def _new_path(self) -> Path:
        return self.scratch / f"{sum(1 for _ in self.scratch.iterdir())}.npy"

    def _written(self, text: str) -> Path:
        (path := self._new_path()).write_text(text, encoding="utf-8")
        return path

    def _saved(self, values: Values) -> Path:
        np.save(path := self._new_path(), values)
        return path
