"""Drives one Android phone. A warm batch is two adb calls: one runs it, and one releases its results."""

import hashlib
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nxlab_agent.android import evidence, readings, script, transfer
from nxlab_agent.android.faults import problem_error
from nxlab_agent.android.records import parse_records, read_records
from nxlab_agent.android.report import has_files, read_report
from nxlab_agent.contract import Admission, App, Batch, BatchResult, Fence, Health, Probe, Progress
from nxlab_agent.errors import CancelledError, Fault, LabError
from nxlab_agent.transport.adb import AdbServer, Completed
from nxlab_agent.transport.adb_wire import Shell

_PASSING = {"device-lost", "cut-transfer", "stalled-transfer", "host-down", "host-silent"}
_RETRY_S = 0.5
_SLACK_S = 900.0
_HASH_BYTES_PER_S = 10_000_000
_UNKNOWN_GPU_RETRY_S = 60.0


@dataclass(frozen=True)
class Deadlines:
    probe_s: float = 15.0
    upkeep_s: float = 60.0
    silence_s: float = 30.0  # the script sends a heartbeat every few seconds
    transfer_s: float = 30.0  # of silence while the results arrive
    resume_s: float = 30.0  # for a dropped connection to come back
    max_resumes: int = 3  # without progress between them


@dataclass
class _Run:
    batch: Batch
    plan: script.Plan
    destination: Path
    cancel: threading.Event
    progress: Progress
    admission: Admission | None  # until its check has passed
    reached: bool = False  # the script may have taken the lock, so the phone may need clearing
    started: bool = False
    shown: str = ""
    resumes: int = 0
    interrupted: bool = False
    verdict: bool = False  # the script itself reported the error, so a retry will not help
    said: dict[str, bytes] = field(default_factory=dict)  # over all its connections


class AndroidDriver:
    def __init__(self, server: AdbServer, serial: str, app: App, deadlines: Deadlines | None = None) -> None:
        self._server = server
        self._serial = serial
        self._app = app
        self._deadlines = deadlines or Deadlines()
        self.known_as = serial  # in errors; people know a device by its id, and a serial may be an address
        self._gpu = readings.Gpu()
        self._gpu_boot = ""
        self._gpu_expires = 0.0

    @property
    def _name(self) -> str:
        return f"{self.known_as} on host {self._server.name}"

    def called(self, name: str) -> "AndroidDriver":
        """Makes a driver of the same phone whose errors use this name, until it probes."""
        driver = AndroidDriver(self._server, self._serial, self._app, self._deadlines)
        driver.known_as = name
        return driver

    def command(self, text: str, timeout_s: float | None = None) -> Completed:
        timeout_s = timeout_s or self._deadlines.upkeep_s
        return self._server.run(self._serial, text, timeout_s=timeout_s, name=self.known_as)

    def is_dirty(self) -> bool:
        return "dirty" in self._ask(script.probe_command(self._app, ""), self._deadlines.upkeep_s)

    def probe(self) -> Probe:
        return self._read_probe(
            self._ask(script.probe_command(self._app, self._known_boot()), self._deadlines.probe_s)
        )

    def _known_boot(self) -> str:
        """Names the boot whose GPU need not be asked for again."""
        return self._gpu_boot if time.monotonic() < self._gpu_expires else ""

    def _read_probe(self, answer: Mapping[str, str]) -> Probe:
        properties = readings.parse_properties(answer["properties"])
        booted = properties.get("sys.boot_completed") == "1"
        if "vkjson" in answer and booted:
            self._gpu, self._gpu_boot = readings.parse_vkjson(answer["vkjson"]), answer["boot"]
            self._gpu_expires = float("inf") if self._gpu.name else time.monotonic() + _UNKNOWN_GPU_RETRY_S
        battery, thermal = (
            readings.parse_battery(answer["battery"]),
            readings.parse_thermal(answer["thermal"]),
        )
        package = answer["package"]
        health = Health(
            booted=booted,
            unlocked=properties.get("sys.user.0.ce_available") == "true",
            battery_percent=battery.percent,
            charging=battery.charging,
            temperature_c=battery.temperature_c,
            thermal_status=thermal.status,
            free_kib=readings.parse_free_kib(answer["df"]),
            nx=readings.has_nx(properties, self._gpu),
            runner_installed=True if "package:/" in package else None if package else False,
            lock_epoch=answer.get("holder"),
            dirty="dirty" in answer,
            heat=thermal,
            machine=readings.machine_of(properties),
            boot_id=answer["boot"] or None,
        )
        identity = readings.identity_of(properties, self._gpu)
        self.known_as = identity.hardware_id or self._serial
        return Probe(identity, health)

    def snapshot(self) -> dict[str, str | None]:
        answer = self._upkeep("snapshot")
        values = {name: value for name, value in answer.items() if "/" in name}
        # If there is an undo record, it holds the original values.
        for line in answer.get("undo", "").split("\n"):
            kind, name, value = [*line.split(" ", 2), "", ""][:3]
            if f"{kind}/{name}" in values:
                values[f"{kind}/{name}"] = "" if kind == "property" and value == "=" else value
        return {name: value[1:] if value else None for name, value in values.items()}

    def restore(self, snapshot: Mapping[str, str | None]) -> None:
        self._upkeep("restore", script.undo_record(snapshot))

    def recover(self, fence: Fence) -> None:
        self._upkeep("recover", fence=fence)

    def reboot(self) -> None:
        """Starts a reboot. Refuses a phone in use, and one that would stay locked until a person came."""
        if readings.has_screen_lock(self._upkeep("may_reboot")["locks"]) is not False:
            message = f"{self._name} has, or may have, a screen lock. Restart and unlock it by hand."
            raise LabError(Fault.DEVICE, "screen-lock", message, needs_person=True)
        try:
            done = self.command("reboot")
        except LabError as error:
            if error.code != "device-lost":
                raise
        else:
            if 0 < done.exit_code < 128:
                raise self._problem(f"reboot {done.stderr.decode(errors='replace')}")

    def run(
        self, batch: Batch, destination: Path, cancel: threading.Event, progress: Progress
    ) -> BatchResult:
        run = _Run(batch, script.make_plan(self._app, batch), destination, cancel, progress, batch.admission)
        try:
            result = self._converse_until_done(run)
        except LabError as error:
            # Release even on an early cancel: a previous worker may have left the batch running.
            if isinstance(error, CancelledError) or (run.reached and not run.verdict):
                self._release(run, after=error)
            raise
        finally:
            evidence.keep(destination, run.said, self._app, whole=batch.policy.trace)
        self._release(run, after=None)
        return self._blame_the_interruption(batch, result) if run.interrupted else result

    def _blame_the_interruption(self, batch: Batch, result: BatchResult) -> BatchResult:
        """What broke the connection may have killed the runner too. A real crash shows again in the retry."""
        last = result.launches[-1] if result.launches else None
        if last is None or last.error is None or last.error.code not in ("crash", "killed"):
            return result
        title = batch.runner.program.title
        message = f"{title} died in {last.name} on {self._name}, in a batch that also lost its connection."
        blamed = replace(last, error=LabError(Fault.DEVICE, "disturbed", message))
        return replace(result, launches=(*result.launches[:-1], blamed))

    def _converse_until_done(self, run: _Run) -> BatchResult:
        while True:
            try:
                return self._converse(run)
            except LabError as error:
                passing = error.code in _PASSING and not run.verdict
                if run.admission or not (
                    run.reached and passing and run.resumes < self._deadlines.max_resumes
                ):
                    raise
                run.resumes += 1
                run.interrupted = True
                run.progress("connection lost; resuming")
                self._await_return(run, error)

    def _await_return(self, run: _Run, lost: LabError) -> None:
        deadline, probe_s = time.monotonic() + self._deadlines.resume_s, self._deadlines.probe_s
        command = "getprop sys.boot_completed; getprop sys.user.0.ce_available"
        while True:
            words = []
            try:
                with self._shell(run, command, silence_s=probe_s, timeout_s=probe_s) as shell:
                    words = shell.read(100).split()
            except LabError as error:
                # A phone is unauthorised for a moment as it comes back.
                if error.code not in _PASSING and not error.needs_person:
                    raise
                lost = error
            is_late = time.monotonic() > deadline
            # On a phone that stays locked, the script restores the settings and says so.
            if words == [b"1", b"true"] or (is_late and words[:1] == [b"1"]):
                return
            if is_late:
                run.reached = False
                raise lost
            if run.cancel.wait(_RETRY_S):
                raise CancelledError

    def _converse(self, run: _Run) -> BatchResult:
        batch, plan = run.batch, run.plan
        command, rest = script.session_command(
            self._app, batch, plan, resuming=run.started, admission=run.admission, gpu_boot=self._known_boot()
        )
        # The phone hashes all the files before it sends anything.
        preparing_s = self._deadlines.silence_s + sum(f.size for f in plan.files.values()) / _HASH_BYTES_PER_S
        # Heartbeats without progress time out too.
        step_s = (
            max([batch.policy.cooling_deadline_s, *(each.timeout_s for each in batch.launches)]) + _SLACK_S
        )
        said: dict[str, bytes] = {}
        silence_s = self._deadlines.probe_s if run.admission else self._deadlines.silence_s
        with self._shell(run, command, silence_s=silence_s) as shell:
            run.reached = not run.admission
            shell.write(rest)
            if run.admission:
                self._admit(shell, run, run.admission)
            shell.silence_s = preparing_s
            for name, body in read_records(shell):
                said[name] = run.said[name] = body
                shell.silence_s = self._deadlines.silence_s
                match name:
                    case "need":
                        self._send(shell, run, body.decode(errors="replace").split())
                        shell.silence_s += preparing_s
                    case "started":
                        run.started = True
                        shell.deadline = time.monotonic() + step_s
                    case "wait":
                        shell.silence_s = max(shell.silence_s, float(body))
                    case "progress":
                        shell.deadline = time.monotonic() + step_s
                        if (text := body.decode(errors="replace")) != run.shown:
                            run.shown, run.resumes = text, 0
                            if text:
                                run.progress(text)
                    case "error":
                        run.verdict = True
                        df = said.get("df", b"").decode(errors="replace")
                        raise self._problem(body.decode(errors="replace"), df)
                    case "files":
                        shell.silence_s, shell.deadline = self._deadlines.transfer_s, float("inf")
                        return self._collect(shell, run, said)
            raise self._script_died(shell.finish(), shell.stderr)

    def _shell(
        self, run: _Run, command: str, *, silence_s: float, timeout_s: float = float("inf")
    ) -> AbstractContextManager[Shell]:
        return self._server.shell(
            self._serial,
            command,
            silence_s=silence_s,
            timeout_s=timeout_s,
            cancel=run.cancel,
            name=self.known_as,
        )

    def _admit(self, shell: Shell, run: _Run, admission: Admission) -> None:
        answer = {}
        for name, body in read_records(shell):
            answer[name] = body.decode(errors="replace")
            if name in ("ok", "error"):
                break
        if "error" in answer:
            raise self._problem(answer["error"], answer.get("df", ""))
        if "ok" not in answer:
            raise self._script_died(shell.finish(), shell.stderr)
        # Only then has the script gone ahead. Any other phone may not be ours to clear.
        run.reached = answer["boot"] == admission.boot_id and not answer.keys() & {"holder", "dirty"}
        admission.check(self._read_probe(answer))
        run.admission, run.reached = None, True
        # A script that has already failed has hung up, and its reason is still to be read.
        with suppress(LabError):
            shell.write(b"admitted\n")

    def _send(self, shell: Shell, run: _Run, names: list[str]) -> None:
        if unknown := set(names) - run.plan.files.keys():
            raise self._problem(f"app {' '.join(sorted(unknown))}")
        if names == ["apk"]:
            run.progress("installing the runner")
            shell.silence_s += transfer.send_apk(shell, run.plan.files["apk"])
        else:
            files = {name: run.plan.files[name] for name in names}
            size = sum(file.size for file in files.values())
            run.progress(f"sending {size / 1e6:.1f} MB" if size >= 1e6 else f"sending {size // 1000 + 1} kB")
            transfer.send_tar(shell, files, run.batch.runner.executable)

    def _collect(self, shell: Shell, run: _Run, said: Mapping[str, bytes]) -> BatchResult:
        data = said.get("report", b"") + b"\n"
        if hashlib.sha256(data).hexdigest().encode() != said.get("sha256", b"")[:64]:
            raise transfer.cut(self._name, "the report does not match its checksum")
        report = parse_records(data)
        with transfer.staging(run.destination) as folder:
            try:
                hashes = transfer.receive(shell, folder, run.batch, self._name, expected=has_files(report))
            except LabError as error:
                if error.code != "device-lost":
                    raise
                if not isinstance(error.__cause__, TimeoutError):
                    raise transfer.cut(self._name, "the connection broke") from error
                # If the phone itself froze, the wait to reconnect reports that instead.
                message = f"The results from {self._name} stopped arriving. Check the link to that host."
                raise LabError(Fault.HOST, "stalled-transfer", message) from error
        return read_report(report, hashes, run.batch, run.destination, self._name, self._app)

    def _release(self, run: _Run, after: LabError | None) -> None:
        """Ends the batch on the phone. What this cannot clear, `recover` or the next batch will."""
        for last_try in (False, True):
            try:
                self._upkeep("release", fence=run.batch.fence, batch=run.batch)
                return
            except LabError as error:
                # CancelledError promises a restored phone.
                if error.code == "stale-fence" or (last_try and isinstance(after, CancelledError)):
                    raise
                if after and after.code in _PASSING:
                    return

    def _upkeep(self, *call: str, fence: Fence | None = None, batch: Batch | None = None) -> dict[str, str]:
        return self._ask(
            script.upkeep_command(self._app, *call, fence=fence, batch=batch), self._deadlines.upkeep_s
        )

    def _ask(self, command: str, timeout_s: float) -> dict[str, str]:
        done = self.command(command, timeout_s)
        answer = parse_records(done.stdout)
        if "error" in answer:
            raise self._problem(answer["error"], answer.get("df", ""))
        if "ok" not in answer:
            raise self._script_died(done.exit_code, done.stderr)
        return answer

    def _problem(self, problem: str, df: str = "") -> LabError:
        return problem_error(self._name, self._app, problem, df)

    def _script_died(self, exit_code: int, stderr: bytes) -> LabError:
        if exit_code > 128:  # as when adbd stops, or a later attempt takes the phone
            return LabError(
                Fault.DEVICE, "device-lost", f"Device lost: the script on {self._name} was killed."
            )
        detail = f"its script exited with {exit_code}. {stderr.decode(errors='replace')}"
        return self._problem(f"script {detail}")
