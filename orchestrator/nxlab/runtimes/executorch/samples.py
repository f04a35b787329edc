"""Puts a data set's samples into launches. nxlab's runner takes many at once, and executor_runner takes one."""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.export import CPU_BACKENDS
from nxlab.limits import MAX_ITERATIONS
from nxlab.quality.output_values import real_values
from nxlab.runtimes.executorch import raw
from nxlab.runtimes.interface import LaunchTiming, Packed, output_name
from nxlab.workloads import program
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.ports import Port
from nxlab.workloads.scenario import PROGRAM
from nxlab_agent.contract import File, Payload


@dataclass(frozen=True)
class Samples(Payload):
    """Each iteration takes the next sample from the inputs' files, and adds its outputs to theirs."""

    feeds: tuple[int, ...]  # for each input, the output that it takes after the first sample, or -1


class ProgramBatcher:
    def __init__(self, files: Mapping[str, File], info: WorkloadInfo, data: Fitted) -> None:
        self._files, self._info, self._data = files, info, data
        self._program = program.stored(files[PROGRAM].path)
        self._inputs = {tensor.uid: at for at, tensor in enumerate(self._program.inputs)}
        self._outputs = {tensor.uid: at for at, tensor in enumerate(self._program.outputs)}
        self._fed = [
            (data.feeds[one.position], one) for one in data.boundary.inputs if one.position in data.feeds
        ]

    @property
    def most_samples(self) -> int:
        """The runner feeds bytes as they are, and would carry a program's own state into the next sample."""
        is_plain = all(_form(output) == _form(taker) for output, taker in self._fed)
        takes_many = self._program.backend in CPU_BACKENDS and is_plain and not self._program.stateful
        return MAX_ITERATIONS if takes_many else 1

    def cost(self, timing: LaunchTiming) -> tuple[int, float]:
        tensors = (*self._program.inputs, *self._program.outputs)
        return sum(math.prod(one.shape) * np.dtype(one.dtype).itemsize for one in tensors), timing.sample_ms

    def pack(self, samples: range, last_output: Callable[[Port], Path] | None, scratch: Path) -> Packed:
        data, files, feeds = self._data, dict(self._files), [-1] * len(self._inputs)
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for port in data.varying:
            at = self._inputs[port.uid]
            values = (data.stored_input(port, sample) for sample in samples)
            files[raw.input_name(at)] = File.of(raw.write(folder / str(at), values))
        for output, port in self._fed:
            at = self._inputs[port.uid]
            state = (
                real_values(output, last_output(output))
                if last_output
                else data.first_state(port, samples.start)
            )
            files[raw.input_name(at)] = File.of(raw.write(folder / str(at), [port.stored(state)]))
            feeds[at] = self._outputs[output.uid]

        def unpack(saved: Path) -> Path:
            for port in data.boundary.outputs:
                at = self._outputs[port.uid]
                if (source := saved / raw.output_name(at)).is_file():
                    targets = [folder / output_name(port, frame) for frame in range(len(samples))]
                    raw.to_npy(source, self._program.outputs[at], targets)
            return folder

        return Packed(Samples(files, tuple(self._info.saved or ()), tuple(feeds)), len(samples), unpack)


def _form(port: Port) -> tuple[object, ...]:
    return port.dtype, port.stored_shape, port.is_transposed, port.scale, port.zero_point
