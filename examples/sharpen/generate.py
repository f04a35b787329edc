"""Makes this example's picture, VGF and expected outputs.

    pip install ai-ml-sdk-model-converter==0.11.0 numpy pillow
    python generate.py

The network smooths the brightness, measures its curvature in four directions, limits each against halos,
and mixes them into the detail to add. The expected outputs come from numpy, not from the runner.
"""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

HERE = Path(__file__).parent
SIZE = 64

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Layer:
    """A convolution, a rounded division by 2**shift back to int8, and perhaps a limit."""

    name: str
    weights: Integers  # output channel, row, column, input channel
    shift: int
    limit: int | None = None


def network() -> list[Layer]:
    smooth = np.outer([1, 2, 1], [1, 2, 1])
    curvature = np.zeros((4, 3, 3), np.int64)
    for channel, (down, right) in enumerate([(0, 1), (1, 0), (1, 1), (1, -1)]):
        curvature[channel, 1, 1] = 8
        curvature[channel, 1 + down, 1 + right] = curvature[channel, 1 - down, 1 - right] = -4
    return [
        Layer("denoise", smooth.reshape(1, 3, 3, 1), shift=4),
        Layer("edges", curvature.reshape(4, 3, 3, 1), shift=1, limit=40),
        Layer("mix", np.array([3, 3, 2, 2]).reshape(1, 1, 1, 4), shift=3),
    ]


def to_mlir(layers: list[Layer], size: int | str = SIZE) -> str:
    """TOSA, with a location on each operator so that results name the layers."""

    def tensor(channels: int, element: str) -> str:
        return f"tensor<1x{size}x{size}x{channels}x{element}>"

    def constant(name: str, values: object, kind: str) -> str:
        return f'%{name} = "tosa.const"() <{{values = dense<{values}> : {kind}}}> : () -> {kind}'

    one8, one32 = "tensor<1xi8>", "tensor<1xi32>"
    lines = [constant("zero8", 0, one8), constant("zero32", 0, one32), constant("unit", 2**30, one32)]
    value = "%input"
    for n, layer in enumerate(layers):
        outputs, side, _, inputs = layer.weights.shape
        weights, bias = f"tensor<{outputs}x{side}x{side}x{inputs}xi8>", f"tensor<{outputs}xi32>"
        wide, narrow, pad = tensor(outputs, "i32"), tensor(outputs, "i8"), ", ".join([str(side // 2)] * 4)
        lines += [
            constant(f"weights{n}", layer.weights.tolist(), weights),
            constant(f"bias{n}", 0, bias),
            constant(f"shift{n}", 30 + layer.shift, one8),
            f"%sum{n} = tosa.conv2d {value}, %weights{n}, %bias{n}, %zero8, %zero8 {{acc_type = i32,"
            f" dilation = array<i64: 1, 1>, pad = array<i64: {pad}>, stride = array<i64: 1, 1>}} :"
            f' ({tensor(inputs, "i8")}, {weights}, {bias}, {one8}, {one8}) -> {wide} loc("{layer.name}")',
            f"%scaled{n} = tosa.rescale %sum{n}, %unit, %shift{n}, %zero32, %zero8 {{input_unsigned = false,"
            " output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} :"
            f' ({wide}, {one32}, {one8}, {one32}, {one8}) -> {narrow} loc("{layer.name}")',
        ]
        value = f"%scaled{n}"
        if layer.limit:
            lines.append(
                f"%limited{n} = tosa.clamp {value} {{min_val = {-layer.limit} : i8, max_val = {layer.limit} : i8}}"
                f' : ({narrow}) -> {narrow} loc("{layer.name}")'
            )
            value = f"%limited{n}"
    first, last = tensor(layers[0].weights.shape[3], "i8"), tensor(layers[-1].weights.shape[0], "i8")
    body = "\n".join([*lines, f"return {value} : {last}"])
    return f"module {{ func.func @main(%input: {first}) -> {last} {{\n{body}\n}} }}\n"


def convert(mlir: str, vgf: Path) -> None:
    # From standard input, so that no path of this machine ends up in the debug information.
    command = ["model-converter", "--emit-debug-info", "--output", str(vgf)]
    subprocess.run(command, input=mlir, text=True, check=True, timeout=300)


def run(layers: list[Layer], values: Integers) -> Integers:
    """The network in numpy, on values by row, column and channel."""
    for layer in layers:
        side = layer.weights.shape[1]
        padded = np.pad(values, [(side // 2, side // 2)] * 2 + [(0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(0, 1))
        sums = np.einsum("yxcij,oijc->yxo", windows, layer.weights)
        low, high = (-layer.limit, layer.limit) if layer.limit else (-128, 127)
        values = np.clip((sums + (1 << layer.shift - 1)) >> layer.shift, low, high)
    return values


def picture() -> Integers:
    """A disc, a square and some bars, all out of focus."""
    y, x = np.mgrid[:SIZE, :SIZE]
    rgb = np.stack([100 + x, 110 + y // 2, 170 - x // 2], axis=-1)
    rgb[(x - 22) ** 2 + (y - 22) ** 2 < 14**2] = (240, 190, 60)
    rgb[(abs(x - 45) < 11) & (abs(y - 34) < 11)] = (30, 60, 90)
    rgb[(abs(y - 53) < 5) & (abs(x - 31) < 24) & (x // 4 % 2 == 0)] = (235, 235, 235)
    padded = np.pad(rgb, [(1, 1), (1, 1), (0, 0)], mode="edge")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1)).sum((3, 4)) // 9)


def save_png(rgb: Integers, path: Path) -> None:
    Image.fromarray(rgb.astype(np.uint8)).convert("RGBA").save(path)


def main() -> None:
    convert(to_mlir(network()), HERE / "sharpen.vgf")
    rgb = picture()
    luma = ((rgb @ np.array([77, 150, 29], np.int64) + 128) >> 8) - 128
    detail = run(network(), luma[..., np.newaxis])
    (HERE / "expected").mkdir(exist_ok=True)
    save_png(rgb, HERE / "blurred.png")
    save_png(np.clip(rgb + detail, 0, 255), HERE / "expected" / "sharpened.png")
    np.save(HERE / "expected" / "detail.npy", detail[np.newaxis].astype(np.int8))


if __name__ == "__main__":
    main()
