"""Holds the lowered graph to the model that it came from, and sets how far a correct device may be from that."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from nxlab_export import checks, rounding, tosa_graph
from nxlab_export.answer import OUT, TOSA, VGF, Array, Made, save, stage
from nxlab_export.failures import RefusalError

_MOST_VALUES_AT_ONCE = (
    2**27
)  # The reference model keeps every tensor, which takes about a gigabyte for so many.


@dataclass(frozen=True)
class Probe:
    """One input of the original model. Its arrays are as the VGF holds them, and in its order."""

    name: str
    inputs: list[Array]
    expected: list[Array]
    steps: list[float | None]  # a float output has one if it was dequantised
    trial: rounding.Trial
    layers: rounding.Layers
    emulate: Callable[[], list[Array]] | None = None  # runs the VGF itself, where the reference model cannot
    int16_unit: int = rounding.INT16_STEPS  # less, if the trials allow for TOSA's tables


def check(
    made: Made,
    entry: str,
    framework: str,
    probes: Sequence[Probe],
    meanwhile: Callable[[], None] = lambda: None,
) -> list[Array]:
    """Refuses a graph that differs by more than rounding. Saves the first probe, and returns its expected outputs.

    The reference model takes a core for a long time, so `meanwhile` runs beside it.
    """
    example = probes[0]
    is_large = tosa_graph.values_in(TOSA) > _MOST_VALUES_AT_ONCE
    threads = ThreadPoolExecutor(1 if is_large else len(probes))
    running = [threads.submit(tosa_graph.run_reference, TOSA, one.inputs, one.expected) for one in probes]
    meanwhile()
    stage("Checking the graph on the TOSA reference model")
    results = []
    for probe, reference in zip(probes, running, strict=True):
        try:
            actual, is_exact = reference.result(), True
        except tosa_graph.ReferenceFailedError as error:
            actual, is_exact = _emulated(entry, probe, error), False
        if (at := rounding.unexplained(probe.expected, actual, units(made, probe), probe.trial)) is not None:
            VGF.unlink()
            raise _differs(made, entry, framework, probe, at, actual[at], is_exact=is_exact)
        results.append((actual, is_exact))
    actual, is_exact = results[0]
    if is_exact:
        return _expect_exactly(made, framework, example, actual)
    return expect_within_rounding(made, framework, example, actual)


def check_program(made: Made, entry: str, framework: str, probes: Sequence[Probe]) -> list[Array]:
    """Does as `check` for a .pte, on ExecuTorch's runtime. Where that lacks its delegate, only a device can tell."""
    results = []
    for probe in probes:
        if probe.emulate is None:
            continue
        stage(f"Checking the .pte on ExecuTorch's runtime, with {probe.name}")
        results.append(actual := probe.emulate())
        if (at := rounding.unexplained(probe.expected, actual, units(made, probe), probe.trial)) is not None:
            (OUT / "model.pte").unlink()
            raise _differs(made, entry, framework, probe, at, actual[at], is_exact=False)
    return expect_within_rounding(made, framework, probes[0], results[0] if results else None)


def units(made: Made, probe: Probe) -> list[float]:
    return [
        rounding.unit_of(array, step, is_quantised=tensor.scale is not None, int16=probe.int16_unit)
        for tensor, array, step in zip(made.outputs, probe.expected, probe.steps, strict=True)
    ]


def _emulated(entry: str, probe: Probe, why: Exception) -> list[Array]:
    reason = f"{why}."
    if probe.emulate:
        stage("Checking the graph on ExecuTorch's VGF runtime")
        try:
            return probe.emulate()
        except RefusalError as error:
            reason += f" {error}"
    VGF.unlink()
    cure = "Try another --precision or --toolchain, or submit a VGF of your own with its expected outputs."
    message = f"The lowering of {entry} cannot be checked on {probe.name}: {reason} {cure}"
    raise RefusalError("workload", "lowering-unchecked", message)


def _differs(
    made: Made, entry: str, framework: str, probe: Probe, at: int, actual: Array, *, is_exact: bool
) -> RefusalError:
    tensor, layer = made.outputs[at], None
    gap = checks.errors_of(probe.expected[at], actual).max()
    if is_exact:
        stage("Finding the first layer that differs")
        try:
            layer = rounding.first_differing(probe.layers, tosa_graph.every_tensor(TOSA, probe.inputs))
        except tosa_graph.ReferenceFailedError as error:
            print(error)
    where = f"The first layer that differs is {layer}" if layer else f"It is made by {tensor.made_by}"
    return RefusalError(
        "workload",
        "lowering-differs",
        f"{entry} is lowered wrongly: on {probe.name}, {tensor.uid} is up to {gap:.3g}"
        f"{' steps' * (tensor.scale is not None)} from {framework}'s, which rounding does not explain. {where}."
        " Write that layer in another way, or try another --precision or --toolchain.",
    )


def _expect_exactly(made: Made, framework: str, example: Probe, exact: list[Array]) -> list[Array]:
    """TOSA's integer results are exact, so a correct device shows the very gap that has just been explained."""
    made.against_tosa = []
    for tensor, right, got, step in zip(made.outputs, example.expected, exact, example.steps, strict=True):
        made.against_tosa.append(checks.difference(tensor.uid, right, got))
        tensor.tolerance = checks.tolerance_around(tensor, right, got, step)
    return _save(made, framework, example, exact)


def expect_within_rounding(
    made: Made, framework: str, example: Probe, seen: list[Array] | None
) -> list[Array]:
    """A correct device may round in its own way, so it gets all that the trials explain."""
    bounds = rounding.widest(example.expected, units(made, example), example.trial)
    for tensor, right, step, (most, rms) in zip(
        made.outputs, example.expected, example.steps, bounds, strict=True
    ):
        tensor.tolerance = {"max_error": most}
        # The floor catches many small errors, which the largest error alone would let through.
        if step and (floor_db := checks.psnr_db(right, rms)) > 0:
            tensor.tolerance["min_psnr_db"] = floor_db
    return _save(made, framework, example, seen)


def _save(made: Made, framework: str, example: Probe, seen: list[Array] | None) -> list[Array]:
    expected = list(example.expected)
    for at, got in enumerate(seen or ()):
        if not checks.holds(made.outputs[at], expected[at], got):  # rounding tipped an index or a threshold
            expected[at] = got
    save(OUT, made.inputs, example.inputs)
    save(OUT / "expected", made.outputs, expected)
    made.expected_by = framework
    checks.warn_of_weak_checks(made, expected)
    return expected
