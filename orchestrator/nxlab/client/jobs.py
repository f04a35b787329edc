"""These calls submit and follow jobs and sweeps, and save what they made."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from nxlab.client.base import Connection, StrPath, as_file
from nxlab.client.transport import FOLLOW_PATIENCE_S, route, unboxed
from nxlab.errors import InputError, LabError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nxlab.client.base import PathOrArray
    from nxlab.documents.jobs import Events, Job, JobKind, JobList, JobState
    from nxlab.documents.lab import PublishedList
    from nxlab.documents.sweeps import Sweep
    from nxlab.spec.options import Options, Subject, UploadedFile, Variation
    from nxlab.workloads.sources import Source

# A log line ends a wait at once. These say only how stale a queued run's reason for waiting may get.
_FIRST_WAIT_S = 2
_LONGEST_WAIT_S = 30

PUBLISHED = re.compile(r"\w[\w.+-]*@\w[\w.+-]*")  # NAME@TAG


def needs_export(subject: Subject) -> bool:
    from nxlab.workloads.scenario_models import UPLOADED, names_a_model

    if any(names_a_model(file["name"]) for file in subject.get("replace", {}).values()):
        return True
    upload = subject.get("upload")
    return upload is not None and (
        names_a_model(upload["entry"]) or any(key.startswith(f"{UPLOADED}/") for key in upload["files"])
    )


def _plain(params: Mapping[str, object]) -> object:
    try:
        return json.loads(json.dumps(dict(params), allow_nan=False, default=unboxed))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"`params` holds finite numbers, text, booleans, lists and tables: {error}."
        ) from error


class JobCalls(Connection):
    def subject(
        self,
        source: StrPath,
        *,
        inputs: Mapping[str, PathOrArray] | PathOrArray | None = None,
        replace: Mapping[str, PathOrArray] | None = None,
        params: Mapping[str, object] | None = None,
        dataset: PathOrArray | Mapping[str, ArrayLike] | None = None,
        calibration: PathOrArray | Mapping[str, ArrayLike] | None = None,
        requirements: StrPath | None = None,
        vary: Mapping[str, Iterable[object]] | None = None,
        **variation: Unpack[Variation],
    ) -> Subject:
        """Uploads what is to be run: a path, a published NAME@TAG or a job's id. A path that exists wins.

        `inputs` and `replace` are keyed by uid; "" stands for the only input. Each of `feed` is "OUTPUT=INPUT".
        An array may stand for an .npy file, and arrays by name for an .npz. Give a sweep's `vary` if its values name
        files that the model needs.
        """
        from nxlab.client import git
        from nxlab.spec.options import OF_SUBJECTS
        from nxlab.workloads.requirements import read as read_requirements
        from nxlab.workloads.sources import gather

        if not isinstance(source, str | os.PathLike):
            raise InputError(f"What is run is a path, NAME@TAG or a job's id, not a {type(source).__name__}.")
        if not (inputs is None or isinstance(inputs, Mapping)):
            inputs = {"": inputs}
        text = os.fspath(source)
        subject: dict[str, object] = {}
        found = None
        if not os.path.lexists(text) and PUBLISHED.fullmatch(text):
            subject["published"] = text
        elif not os.path.lexists(text) and re.fullmatch(r"[0-9a-f]{4,8}", text):
            subject["job"] = text
        else:
            varied = (pair for pair in (vary or {}).items() if pair[0].startswith("param."))
            found = gather(Path(text), {"given": params, **{key: list(one) for key, one in varied}})
        more: dict[str, object] = {
            "params": _plain(params or {}),
            "requirements": None if requirements is None else read_requirements(Path(requirements)),
        }
        for key, value in cast("dict[str, Any]", variation).items():
            if key not in OF_SUBJECTS:
                raise TypeError(f"subject() got an unexpected keyword argument {key!r}")
            if OF_SUBJECTS[key].form == "texts" and value:
                value = [value] if isinstance(value, str) else list(value)
            more[key] = value
        more |= self._upload_data(
            {"inputs": inputs or {}, "replace": replace or {}},
            {"dataset": dataset, "calibration": calibration},
            params,
        )
        if found:
            for name, why in found.left_out.items():
                if self._progress:
                    self._progress(f"{name} is not uploaded, as {why}")
            self._say_found(found.entry, found.files)
            subject |= {"function": found.function} if found.function else {}
            upload = {"name": found.name, "entry": found.entry, "files": self._upload(found.files)}
            origin = git.origin(found.files[found.entry], found.files.values())
            subject["upload"] = upload | ({"origin": origin} if origin else {})
        return cast("Subject", subject | {key: value for key, value in more.items() if value or value == 0})

    def _upload_data(
        self,
        by_uid: Mapping[str, Mapping[str, PathOrArray]],
        sets: Mapping[str, PathOrArray | Mapping[str, ArrayLike] | None],
        params: Mapping[str, object] | None,
    ) -> dict[str, object]:
        """Checks everything before it hashes anything, so that a refusal comes at once and sends nothing."""
        from nxlab.workloads.dataset_sources import gather_dataset
        from nxlab.workloads.folders import check_sizes
        from nxlab.workloads.scenario_models import names_a_model
        from nxlab.workloads.secret_files import refuse_credentials
        from nxlab.workloads.sources import gather

        sent: dict[str, object] = {}
        with contextlib.ExitStack() as stack:
            singles = {
                option: {uid: stack.enter_context(as_file(one)) for uid, one in given.items()}
                for option, given in by_uid.items()
            }
            present = {str(one): one for own in singles.values() for one in own.values() if one.is_file()}
            check_sizes(present)
            refuse_credentials(present)
            paths = {key: stack.enter_context(as_file(one)) for key, one in sets.items() if one is not None}
            gathered = {
                option: gather_dataset(path, self._progress, is_scored=option == "dataset")
                for option, path in paths.items()
            }
            models = {
                path: gather(path, params) for path in singles["replace"].values() if names_a_model(path.name)
            }
            for option, own in singles.items():
                sent[option] = {
                    uid: self._upload_model(path.name, models[path])
                    if path in models
                    else self._upload_one(path)
                    for uid, path in own.items()
                }
            for option, (entry, files) in gathered.items():
                self._say_found(entry, files)
                name = Path(os.path.abspath(paths[option])).name or entry
                sent[option] = {"name": name, "entry": entry, "files": self._upload(files)}
        return sent

    def _upload_model(self, name: str, found: Source) -> UploadedFile:
        self._say_found(found.entry, found.files)
        files = self._upload(found.files)
        return {"name": name, "sha256": files[found.entry], "entry": found.entry, "files": files}

    def _say_found(self, entry: str, files: Mapping[str, Path]) -> None:
        """A Python file's companions are found by reading its code, so its user may not expect them."""
        from nxlab.workloads.folders import suffix
        from nxlab.workloads.sources import listed

        if self._progress and suffix(entry) == ".py" and len(files) > 1:
            self._progress(f"sending {listed(files)}")

    def submit(
        self, source: StrPath | Subject, *, request_id: str | None = None, **options: Unpack[Options]
    ) -> Job:
        """Starts a job and returns at once; see `wait`. The same `request_id` gives the same job."""
        return self._create("run", [source], options, request_id)

    def compare(
        self,
        a: StrPath | Subject,
        b: StrPath | Subject,
        *,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Job:
        return self._create("compare", [a, b], options, request_id)

    def export(
        self, model: StrPath | Subject, *, request_id: str | None = None, **options: Unpack[Options]
    ) -> Job:
        """Starts an export. Once it has ended, `fetch` gives a ready workload."""
        return self._create("export", [model], options, request_id)

    def _create(
        self,
        kind: str,
        sources: Sequence[StrPath | Subject],
        options: Options,
        request_id: str | None,
        **more: str,
    ) -> Job:
        body = {
            "kind": kind,
            "subjects": [source if isinstance(source, dict) else self.subject(source) for source in sources],
            "options": {key: value for key, value in options.items() if value is not None},
            **more,
        }
        return cast("Job", self._start("/jobs", body, request_id))

    def job(self, job_id: str) -> Job:
        return cast("Job", self._transport.call("GET", route("jobs", job_id)))

    def jobs(
        self,
        limit: int = 20,
        *,
        state: JobState | None = None,
        user: str | None = None,
        name: str | None = None,
        search: str | None = None,
        kind: JobKind | None = None,
        commit: str | None = None,
        labels: Mapping[str, str] | None = None,
        within_s: float | None = None,
        parent: str | None = None,
        before: str | None = None,
    ) -> JobList:
        """Lists jobs, newest first. `commit` is the start of that label, and `before` the last job of the last page.

        Each word of `search` is a part of the name, the user or a label, or the start of the id.
        """
        label = [f"{key}={value}" for key, value in (labels or {}).items()] or None
        texts = {"state": state, "user": user, "name": name, "search": search, "kind": kind, "commit": commit}
        found = self._transport.call(
            "GET",
            "/jobs",
            None,
            limit=limit,
            label=label,
            within_s=within_s,
            parent=parent,
            before=before,
            **texts,
        )
        return cast("JobList", found)

    def events(self, job_id: str, after: int = 0, wait_s: float = 0) -> Events:
        return cast(
            "Events", self._transport.call("GET", route("jobs", job_id, "events"), after=after, wait_s=wait_s)
        )

    def wait(self, job_id: str, on_events: Callable[[Events], None] | None = None) -> Job:
        """Returns the job once it has ended, riding out a restart of the lab."""
        after, wait_s, page = 0, _FIRST_WAIT_S, self.events(job_id)
        while True:
            if on_events:
                on_events(page)
            if page["finished"]:
                return self._transport.patiently(lambda: self.job(job_id), FOLLOW_PATIENCE_S)
            after = page["events"][-1]["id"] if page["events"] else after
            before = page["waiting"]
            page = self._transport.patiently(partial(self.events, job_id, after, wait_s), FOLLOW_PATIENCE_S)
            quiet = not page["events"] and page["waiting"] == before
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S) if quiet else _FIRST_WAIT_S

    def cancel(self, job_id: str) -> Job:
        """Cancels a job. A running one ends a moment later, when its devices have been restored."""
        return cast("Job", self._transport.call("POST", route("jobs", job_id, "cancel")))

    def rerun(self, job_id: str, *, missing: bool = False) -> Job:
        return cast("Job", self._transport.post_once(route("jobs", job_id, "rerun"), {"missing": missing}))

    def require_free(self, folder: StrPath, subjects: Sequence[Subject], *, exporting: bool = False) -> None:
        """Refuses now a folder that `fetch` would refuse after a job of these subjects."""
        from nxlab.client import result_folder
        from nxlab.client.result_folder import ResultFolder

        if os.path.isdir(folder):
            devices = [device["id"] for device in self._transport.call("GET", "/devices")["devices"]]
            ResultFolder(Path(folder), self._sources_of(subjects)).require_free(
                result_folder.foreseen(subjects, devices, exporting=exporting),
                sent_come_back=not any(
                    one.get("replace") or (needs_export(one) and one.get("precision")) for one in subjects
                ),
            )

    def fetch(self, job_id: str, folder: StrPath) -> list[Path]:
        """Writes result.json and the job's files, in place of an earlier result's. No other file is replaced."""
        job = self.job(job_id)
        return self._save(job, folder, {"": job}, {})

    def _save(
        self, result: Job | Sweep, folder: StrPath, jobs: Mapping[str, Job], texts: Mapping[str, str]
    ) -> list[Path]:
        """Saves a result in a folder. `jobs` and `texts` are keyed by their places in the folder."""
        from nxlab.client import transfers
        from nxlab.client.result_folder import ResultFolder

        for job in jobs.values():
            if job["finished_at"] is None:
                raise InputError(
                    f"Job {job['id']} is still {job['state']}. Wait with `nxlab status {job['id']} --wait`."
                )
        damaged: list[LabError] = []

        def fill(draft: Path) -> None:
            for place, job in jobs.items():
                damaged.extend(transfers.download(self._transport, job, draft / place))
            for name, text in texts.items():
                (draft / name).write_text(text, encoding="utf-8")
            transfers.write_result(result, draft)

        exporting = result.get("kind") == "export"
        target = ResultFolder(Path(folder), self._sources.get(result["id"], ()))
        written = target.replace(fill, result["id"], exporting=exporting)
        if damaged:
            raise damaged[0]
        return written

    def report(self, job_id: str) -> str:
        """Returns the job's page, as HTML that stands alone."""
        with self._transport.open("GET", route("jobs", job_id, "report")) as response:
            return response.read().decode()

    def published(self) -> PublishedList:
        return cast("PublishedList", self._transport.call("GET", "/published"))

    def sweep(
        self,
        source: StrPath | Subject,
        vary: Mapping[str, Iterable[object]],
        *,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Sweep:
        """Submits each variant, as in `vary={"precision": ["int8", "int16"], "param.width": [8, 16]}`.

        Returns at once; see `wait_sweep`.
        """
        for key, values in vary.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise InputError(f"`vary` takes a list of values for {key!r}: write [{values!r}].")
        vary = {key: list(values) for key, values in vary.items()}
        body = {
            "subject": source if isinstance(source, dict) else self.subject(source, vary=vary),
            "vary": vary,
            "options": {key: value for key, value in options.items() if value is not None},
        }
        return cast("Sweep", self._start("/sweeps", body, request_id))

    def sweep_status(self, sweep_id: str) -> Sweep:
        return cast("Sweep", self._transport.call("GET", route("sweeps", sweep_id)))

    def wait_sweep(self, sweep_id: str) -> Sweep:
        """Returns the sweep once every job has ended."""
        for row in self.sweep_status(sweep_id)["rows"]:
            if row["job"]["finished_at"] is None:
                self.wait(row["job"]["id"])
        return self._transport.patiently(lambda: self.sweep_status(sweep_id), FOLLOW_PATIENCE_S)

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        # The last first, so that no job starts in the place of one that was just cancelled.
        for row in reversed(self.sweep_status(sweep_id)["rows"]):
            if row["job"]["finished_at"] is None:
                self.cancel(row["job"]["id"])
        return self.sweep_status(sweep_id)

    def require_free_for_sweep(self, folder: StrPath) -> None:
        """Refuses now a folder that `save_sweep` would refuse."""
        from nxlab.client.result_folder import OF_A_SWEEP, ResultFolder

        ResultFolder(Path(folder)).require_free(OF_A_SWEEP)

    def save_sweep(self, sweep: Sweep, folder: StrPath, texts: Mapping[str, str]) -> list[Path]:
        """Writes result.json, `texts` by name, and each job's files under its id, as `fetch` does."""
        return self._save(sweep, folder, {row["job"]["id"]: row["job"] for row in sweep["rows"]}, texts)

    def sweep_report(self, sweep_id: str) -> str:
        """Returns the sweep's page, as HTML that stands alone."""
        with self._transport.open("GET", route("sweeps", sweep_id, "report")) as response:
            return response.read().decode()

    def sweep_rows(self, sweep_id: str) -> list[dict[str, object]]:
        """Returns a row for each variant and device, as `pandas.DataFrame` takes them."""
        from nxlab.report.sweep_table import flat

        return flat(self.sweep_status(sweep_id))
