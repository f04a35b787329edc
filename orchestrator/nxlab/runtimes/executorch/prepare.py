"""Turns a folder with a program.json into a checked, self-contained workload."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from nxlab.errors import InputError
from nxlab.runtimes.executorch import raw
from nxlab.runtimes.interface import NamedFile, Workload
from nxlab.runtimes.scenario import contents
from nxlab.runtimes.scenario.real_inputs import RealInputs
from nxlab.userfiles import read_start
from nxlab.workloads import arrays, graphs, options, vgf
from nxlab.workloads.folders import Uploaded, check_sizes, refuse_clashes
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.ports import Boundary
from nxlab.workloads.program import Program
from nxlab.workloads.scenario import EXPECTED, EXPORT_RECORD, PROGRAM, SETTINGS

_IDENTIFIER = slice(4, 6)  # of a flatbuffer; its last two letters are a version


def prepare(
    files: Mapping[str, Path],
    entry: str,
    scratch: Path,
    *,
    shapes: Sequence[str],
    inputs: Mapping[str, NamedFile],
    replace: Mapping[str, NamedFile],
    threads: int | None,
) -> Workload:
    if replace:
        raise InputError(
            "--replace needs a scenario, and this workload is a .pte. Give an input with --input."
        )
    top = posixpath.join(posixpath.dirname(entry), "")
    folder = Uploaded({key.removeprefix(top): path for key, path in files.items() if key.startswith(top)})
    program = Program.load(files[entry], entry)
    program.threads = threads or program.threads
    _refuse_other_shapes(program, shapes)

    def own(name: str) -> NamedFile:
        if not (key := folder.find(name)):
            raise InputError(f"{entry} names {name}, which is missing. Export the model again.")
        return NamedFile(key, folder.path(key))

    pte = own(program.pte)
    if read_start(pte.path, _IDENTIFIER.stop, pte.name)[_IDENTIFIER] != b"ET":
        raise InputError(f"{pte.name} is not an ExecuTorch program. Export the model again.")
    scenario, made = program.as_scenario(), contents.Contents(folder, scratch)
    record = {EXPORT_RECORD: folder.path(key)} if (key := folder.find(EXPORT_RECORD)) else {}
    notes: list[str] = []
    real = RealInputs(scenario, Boundary.of(scenario, record), made, notes)
    given = [(resource.uid, file) for resource, file in real.files(inputs, {}, ())]
    if len(dict(given)) < len(given):
        raise InputError("--input: an input is given twice. Give it once.")

    program.pte = raw.PTE
    shipped, kept = {raw.PTE: pte.path}, list(record.items())
    for position, tensor in enumerate(program.inputs):
        values = made.source(scenario.resources[tensor.uid], dict(given).get(tensor.uid) or own(tensor.file))
        tensor.file = f"input_{position}.npy"
        kept.append((tensor.file, values))
        shipped[raw.input_name(position)] = raw.write(made.write(b""), [values])
    outputs = contents.outputs_of(scenario, notes)
    for tensor in program.outputs:
        tensor.file = scenario.resources[tensor.uid].fields["dst"]
    for dst, file in contents.expected_files(outputs, folder, "--input" if given else None, notes).items():
        kept.append((f"{EXPECTED}/{dst}", made.expected(outputs[dst], file)))
    graph_dispatches = 0
    for number, instruction in enumerate(one for one in program.instructions if one.vgf):
        file, instruction.vgf = own(instruction.vgf or ""), f"partition_{number}.vgf"
        graph_dispatches += sum(one is not None for one in vgf.read(file.path, file.name).graph_modules)
        kept.append((instruction.vgf, file.path))
    settings = contents.read_settings(outputs, folder, entry)
    if text := settings.canonical():
        kept.append((SETTINGS, made.write(text.encode())))
    shipped[PROGRAM] = made.write(program.canonical())
    everything = dict(sorted([*shipped.items(), *kept]))
    refuse_clashes(list(everything), entry)
    check_sizes(everything)
    info = WorkloadInfo(
        **dict(settings),
        backend=program.backend,
        shipped=sorted(shipped),
        outputs=list(outputs),
        saved=list(map(raw.output_name, range(len(outputs)))),
        output_formats={tensor.file: tensor.format for tensor in program.outputs},
        vgfs=[one.vgf for one in program.instructions if one.vgf],
        input_shapes={tensor.uid: tensor.shape for tensor in program.inputs},
        graph_dispatches=graph_dispatches,
        pipelines=graph_dispatches or None,
        carried_state="declared" if program.stateful else "none",
        notes=notes,
    )
    return Workload(everything, info)


def _refuse_other_shapes(program: Program, shapes: Sequence[str]) -> None:
    inputs = list(filter(options.is_input, program.as_scenario().resources.values()))
    for word, shape in map(options.parse_shape, shapes):
        if shape != (own := graphs.dims_of(options.choose(word, inputs, "--shape", {}))):
            raise InputError(
                f"--shape {arrays.describe(shape)} does not fit the .pte, which takes {arrays.describe(own)}."
                " Export the model again with that shape."
            )
