"""Many exports in one container, since importing PyTorch costs more than exporting a small model."""

import json
from dataclasses import dataclass
from pathlib import Path

import filelock

from nxlab.containers import sandbox
from nxlab.export import container, workload
from nxlab.export.request import CalibrationSet, ExportRequest
from nxlab.export.settings import ExportLimits
from nxlab.workloads import dataset_files
from nxlab.workloads.dataset_sources import gather_dataset
from nxlab.workloads.sources import gather
from nxlab_agent.contract import File
from support.exports import run_and_check
from support.images import built, lab_images

CASES = Path(__file__).parents[1] / "export" / "cases"
PLAIN = "-plain"  # A case whose name ends so is lowered with no shortcuts.
_DRIVER = Path(__file__).with_name("export_batch_driver.py")


@dataclass
class Result:
    folder: Path

    @property
    def report(self):
        assert (self.folder / "export.json").exists(), (self.folder / "export.log").read_text()[-3000:]
        return json.loads((self.folder / "export.json").read_text())

    @property
    def warnings(self):
        return {warning["code"]: warning["message"] for warning in self.report["warnings"]}

    @property
    def refusal(self):
        return json.loads((self.folder / "answer.json").read_text())["message"]

    def passes(self, out):
        """On the real Scenario Runner."""
        assert self.report["expected_by"]
        return run_and_check(self.folder, out)["passed"] is True


def request_for(path, **options):
    """With the files that the client would upload."""
    source = gather(Path(path), options.get("params"))
    files = {name: File.of(file) for name, file in source.files.items()}
    return ExportRequest(files, source.entry, function=source.function, **options)


def samples_of(path):
    entry, files = gather_dataset(path)
    if path.suffix != ".py":
        (out := path.with_name(f"{path.name}.unpacked")).mkdir(exist_ok=True)
        files = dataset_files.unpack(path.name, entry, files, out)
    return CalibrationSet(path.name, entry, {name: File.of(file) for name, file in files.items()})


def export_all(factory, name, toolchain, requests):
    """`requests(folder)` gives them by name. pytest's workers share one run."""
    top = factory.getbasetemp()
    top = (top.parent if top.name.startswith("popen-") else top) / f"batch-{name}"
    with filelock.FileLock(f"{top}.lock"):
        if not top.exists():
            (top / "out").mkdir(parents=True)
            _run(top, toolchain, requests(top))
    return {folder.name: Result(folder) for folder in (top / "out").iterdir()}


def _run(top, toolchain, requests):
    inputs = {_DRIVER.name: _DRIVER}
    for name, request in requests.items():
        (scratch := top / f"scratch-{name}").mkdir()
        files = container.files_for(request, ExportLimits(), scratch)
        inputs |= {f"cases/{name}/{key}": file for key, file in files.items()}
    command = ["sh", "-c", f'eval "$(emulation_layer 2>/dev/null)"; python {_DRIVER.name}']
    client, image = lab_images().client, built(toolchain).id
    outcome = sandbox.run(
        client, image, command, inputs=inputs, out=top / "out", environment=container.ENVIRONMENT
    )
    assert outcome.ok, outcome.tail
    for name, request in requests.items():
        answer = json.loads((top / "out" / name / "answer.json").read_text())
        if "message" not in answer:
            used = {"name": toolchain, "tag": "", "packages": []}
            workload.write(top / "out" / name, request, container.Made(**answer), used)
