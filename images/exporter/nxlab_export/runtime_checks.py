"""Runs an export's .pte on ExecuTorch's VGF runtime, on lavapipe."""

from typing import Any

from nxlab_export import checks, delegation
from nxlab_export.answer import OUT, Array, Made, Validation, stage
from nxlab_export.failures import RefusalError

PTE = OUT / "model.pte"
_ETDUMP = OUT / "model.etdp"


def emulate(inputs: list[Any], gives: list[delegation.Port]) -> list[Array]:
    return _run(inputs, gives)[1]


def validate(made: Made, example: list[Any], gives: list[delegation.Port], expected: list[Array]) -> None:
    stage("Validating the .pte on ExecuTorch's VGF runtime")
    program, actual = _run(example, gives)
    program.write_etdump_result_to_file(str(_ETDUMP), "/tmp/etdump-buffer")
    pairs = list(zip(made.outputs, expected, actual, strict=True))
    made.validation = Validation(
        passed=all(checks.holds(tensor, right, got) for tensor, right, got in pairs),
        outputs=[checks.difference(tensor.uid, right, got) for tensor, right, got in pairs],
        etdump=_ETDUMP.name,
    )


def _run(example: list[Any], gives: list[delegation.Port]) -> tuple[Any, list[Array]]:
    from executorch.runtime import Runtime

    runtime = Runtime.get()
    if not runtime.backend_registry.is_available("VgfBackend"):
        message = "This toolchain cannot run a VGF: it lacks a Vulkan driver or Arm's emulation layer."
        raise RefusalError("input", "wrong-toolchain", message)
    try:
        program = runtime.load_program(PTE, enable_etdump=True, debug_buffer_size=0)
        actual = program.load_method("forward").execute(example)
    except RuntimeError as error:
        message = f"ExecuTorch's runtime could not run the .pte: {error}. Its own lines are in export.log."
        raise RefusalError("workload", "validation-failed", message) from error
    return program, [port.stored(actual[port.tensor.position]) for port in gives]
