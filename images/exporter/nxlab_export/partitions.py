"""A partly delegated model on `nx`. Each VGF gets the values that reach it in PyTorch, and is checked alone."""

import copy
import operator
import shutil
from collections.abc import Callable
from typing import Any

import torch

from nxlab_export import delegation, locations, lowering, probes
from nxlab_export.answer import OUT, TOSA, VGF, Made, Operator, Partition, Tensor
from nxlab_export.failures import RefusalError
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import Inputs


class PartialError(RefusalError):
    """No VGF is the whole model. This keeps what was lowered, in case no other try does better."""

    # The model that was lowered, what is known of it so far, and what reports its losses to quantising.
    model: tuple[Source, Made, Callable[[], None]]

    def __init__(self, refusal: RefusalError, edge: Any) -> None:
        message = f"{refusal}\nTo measure the whole model as it is, give --backend nx+cpu."
        super().__init__(refusal.kind, refusal.code, message, refusal.operators)
        self.edge = edge
        self.tosa_by_vgf = {
            vgf.read_bytes(): next(OUT.glob(f"{vgf.name.partition('.')[0]}_*.tosa")).read_bytes()
            for vgf in OUT.glob("output_*.vgf")
        }


def export(partial: PartialError, entry: str) -> Made:
    (source, made, report_losses), lowered = partial.model, partial.edge.exported_program()
    given = [at for at, one in enumerate(source.outputs) if isinstance(one, torch.Tensor)]
    made.outputs = [Tensor(at, source.output_names[at], at, f"output_{at}") for at in given]
    report_losses()
    # From here on, the export is of the partitions, which the model's samples do not fit.
    made.outputs = []
    for folder in ("float", "samples"):
        shutil.rmtree(OUT / folder, ignore_errors=True)
    made.precision, made.has_dataset, made.held_out_samples = source.precision, False, 0
    made.left_out = [
        Operator(node.target.__name__, locations.place(node)) for node in delegation.left_over(lowered)
    ]
    for number, (call, inputs) in enumerate(_calls(lowered, source.example)):
        part = getattr(lowered.graph_module, call.args[0].target)
        VGF.write_bytes(part.processed_bytes)
        TOSA.write_bytes(partial.tosa_by_vgf[part.processed_bytes])
        own = _checked(source, _in_aten(part.original_module), inputs, number, entry)
        VGF.rename(OUT / f"partition_{number}.vgf")
        TOSA.rename(OUT / f"partition_{number}.tosa")
        made.partitions.append(Partition(f"partition_{number}.vgf", len(own.inputs), len(own.outputs)))
        for tensors, more in ((made.inputs, own.inputs), (made.outputs, own.outputs)):
            for tensor in more:
                tensor.position = len(tensors)
                tensors.append(tensor)
        made.warnings += own.warnings
        made.against_tosa = [*(made.against_tosa or ()), *(own.against_tosa or ())]
    made.expected_by = "PyTorch"
    made.warn("partial-delegation", f"Only the VGFs are timed and checked. {partial}")
    return made


def _calls(lowered: Any, example: Inputs) -> list[tuple[Any, Inputs]]:
    """Runs the lowered program in PyTorch, where a delegate is still its operators, and notes what each is given."""
    module, found = lowered.module(check_guards=False), []

    class Noting(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            if locations.kind_of(node) == "executorch_call_delegate":
                found.append((node, Inputs.of(self.fetch_args_kwargs_from_env(node)[0][1:])))
            return super().run_node(node)

    with torch.no_grad():
        Noting(module).run(*example.dense().leaves, enable_io_processing=False)
    return found


def _in_aten(program: Any) -> Any:
    """The trials of rounding know operators by their names in ATen, which ExecuTorch's own wrap."""
    from executorch.exir.dialects.edge._ops import EdgeOpOverload

    program = copy.deepcopy(program)
    for node in program.graph.nodes:
        if isinstance(node.target, EdgeOpOverload):
            node.target = node.target._op
    program.graph_module.recompile()
    return program


def _checked(source: Source, program: Any, example: Inputs, number: int, entry: str) -> Made:
    def port(role: str, at: int, node: Any, near: list[Any]) -> delegation.Port:
        tensor = Tensor(at, f"{role} {at} of partition {number}", at, f"{role}_{number}_{at}")
        return delegation.port_of(tensor, node, None, near)

    takes = [
        port("input", at, one, list(one.users)) for at, one in enumerate(delegation.user_inputs(program))
    ]
    gives = [port("output", at, one, [one]) for at, one in enumerate(delegation.user_outputs(program))]
    for one, node in zip(gives, delegation.user_outputs(program), strict=True):
        one.tensor.made_by, _ = locations.origin_of(node.args[0] if node.target is operator.getitem else node)
    outputs = example.through(program.module(check_guards=False))
    made = Made(inputs=[one.tensor for one in takes], outputs=[one.tensor for one in gives])
    part = Source(program, example, outputs, source.precision)
    lowering.check(
        made, entry, "PyTorch", probes.of(part, program, (takes, gives), probes.stored(gives, outputs), None)
    )
    return made
