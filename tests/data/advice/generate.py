"""Makes the small VGFs in this folder. It needs ai-ml-sdk-model-converter 0.11.0.

RULE.vgf draws that advice, and RULE-edited.vgf is the same graph after the edit.
varied.vgf has the operators that change a shape, and varied-dynamic.vgf is the same with no size fixed.
"""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def kind(shape, element="i8"):
    return f"tensor<{'x'.join(map(str, [*shape, element]))}>"


def array(*values):
    return f"array<i64: {', '.join(map(str, values))}>"


class Graph:
    """A value is its name, shape and element type."""

    def __init__(self, shape, element="i8", dynamic=False):
        self.lines, self.dynamic = [], dynamic
        self.input = ("%input", shape, element)

    def type_of(self, value):
        name, shape, element = value
        if element == "shape":
            return f"!tosa.shape<{shape[0]}>"
        is_open = self.dynamic and not name.startswith("%c")
        return kind(["?"] * len(shape) if is_open else shape, element)

    def constant(self, fill, shape, element="i8"):
        name, own = f"%c{len(self.lines)}", kind(shape, element)
        self.lines.append(f'{name} = "tosa.const"() <{{values = dense<{fill}> : {own}}}> : () -> {own}')
        return name, shape, element

    def numbers(self, *values):
        name, count = f"%c{len(self.lines)}", len(values)
        listed = f"dense<{list(values)}> : tensor<{count}xindex>"
        self.lines.append(f"{name} = tosa.const_shape {{values = {listed}}} : () -> !tosa.shape<{count}>")
        return name, [count], "shape"

    def add(self, operator, operands, shape, element="i8", attributes="", place=None):
        result = (f"%v{len(self.lines)}", shape, element)
        self.lines.append(
            f"{result[0]} = tosa.{operator} {', '.join(one[0] for one in operands)} {{{attributes}}} :"
            f" ({', '.join(map(self.type_of, operands))}) -> {self.type_of(result)}"
            + (f' loc("{place}")' if place else "")
        )
        return result

    def rescale(self, value, element, place=None):
        scale = [self.constant(2**30, [1], "i32"), self.constant(33, [1])]
        zeros = [self.constant(0, [1], value[2]), self.constant(0, [1], element)]
        attributes = (
            "input_unsigned = false, output_unsigned = false, per_channel = false,"
            " rounding_mode = SINGLE_ROUND, scale32 = true"
        )
        return self.add("rescale", [value, *scale, *zeros], value[1], element, attributes, place)

    def conv(self, value, channels, kernel=(3, 3), place=None, operator="conv2d", stride=1):
        _, (_, height, width, inputs), element = value
        one, zero, wide = (1, 0, "i32") if element == "i8" else (1.0, 0.0, element)
        weights = [*kernel, inputs, 1] if operator == "depthwise_conv2d" else [channels, *kernel, inputs]
        if operator == "transpose_conv2d":
            attributes = f"out_pad = {array(0, 0, 0, 0)}"
            shape = [1, (height - 1) * stride + kernel[0], (width - 1) * stride + kernel[1], channels]
        else:
            pad = [half for side in kernel for half in (side // 2, (side - 1) // 2)]
            attributes = f"dilation = {array(1, 1)}, pad = {array(*pad)}"
            shape = [1, (height - 1) // stride + 1, (width - 1) // stride + 1, channels]
        attributes += f", acc_type = {wide}, stride = {array(stride, stride)}"
        constants = [self.constant(one, weights, element), self.constant(zero, [channels], wide)]
        zeros = [self.constant(zero, [1], element)] * 2
        result = self.add(operator, [value, *constants, *zeros], shape, wide, attributes, place)
        return self.rescale(result, "i8", place) if element == "i8" else result

    def transpose(self, value, order, place=None):
        shape = [value[1][axis] for axis in order]
        return self.add("transpose", [value], shape, "i8", f"perms = array<i32: {str(order)[1:-1]}>", place)

    def save(self, name, result):
        head = f"func.func @main(%input: {self.type_of(self.input)}) -> {self.type_of(result)}"
        body = "\n".join([*self.lines, f"return {result[0]} : {self.type_of(result)}"])
        command = ["model-converter", "--emit-debug-info", "--output", str(HERE / f"{name}.vgf")]
        subprocess.run(
            command, input=f"module {{ {head} {{\n{body}\n}} }}", text=True, check=True, timeout=300
        )


def layout(edited):
    graph = Graph([1, 16, 16, 3] if edited else [1, 3, 16, 16])
    value = graph.input if edited else graph.transpose(graph.input, [0, 2, 3, 1], "stem (net.py:10)")
    value = graph.conv(value, 8, place="stem (net.py:10)")
    return graph, value if edited else graph.transpose(value, [0, 3, 1, 2], "stem (net.py:10)")


def inner_layout(edited):
    graph = Graph([1, 8, 8, 8])
    value = graph.conv(graph.input, 8)
    return graph, graph.conv(value if edited else graph.transpose(value, [0, 3, 1, 2], "net.py:11"), 8)


def channels(edited):
    """Kernel areas of 1, 2, 4 and 9, each after too few channels for it."""
    graph = Graph([1, 8, 8, 3])
    counts = [64, 32, 16, 8, 3] if edited else [32, 16, 8, 20, 3]
    value = graph.input
    for n, (count, kernel) in enumerate(zip(counts, [(3, 3), (1, 1), (1, 2), (2, 2), (3, 3)], strict=True)):
        value = graph.conv(value, count, kernel, f"body.{n} (net.py:{20 + n})")
    return graph, value


def depthwise(edited):
    graph = Graph([1, 16, 16, 3])
    return graph, graph.conv(
        graph.input, 3, (3, 3), "blur (net.py:30)", "conv2d" if edited else "depthwise_conv2d"
    )


def skip(edited):
    """Exactly 128 KiB once edited. The Add works on int32, which is four times that."""
    graph = Graph([1, 128 if edited else 129, 128, 3])
    kept = graph.conv(graph.input, 8, place="stem (net.py:40)")
    wide = [
        graph.rescale(one, "i32", "net.py:42")
        for one in (kept, graph.conv(kept, 8, place="body (net.py:41)"))
    ]
    return graph, graph.rescale(graph.add("add", wide, kept[1], "i32", place="net.py:42"), "i8", "net.py:42")


def floats(edited):
    graph = Graph([1, 16, 16, 3], "i8" if edited else "f32")
    return graph, graph.conv(graph.input, 8, place="stem (net.py:50)")


def varied(dynamic):
    graph = Graph([1, 17, 25, 3], dynamic=dynamic)
    value = graph.conv(graph.input, 8, stride=2)
    value = graph.conv(value, 8, (5, 5), operator="depthwise_conv2d")
    value = graph.add(
        "pad", [value, graph.numbers(0, 0, 1, 0, 0, 3, 0, 0), graph.constant(0, [1])], [1, 10, 16, 8]
    )
    window = f"kernel = {array(2, 4)}, stride = {array(2, 4)}, pad = {array(0, 0, 0, 0)}"
    value = graph.add("max_pool2d", [value], [1, 5, 4, 8], attributes=window)
    value = graph.conv(value, 4, operator="transpose_conv2d", stride=2)
    scales = [graph.numbers(4, 2, 6, 2), graph.numbers(0, 0), graph.numbers(2, 4)]
    value = graph.add("resize", [value, *scales], [1, 22, 27, 4], attributes="mode = NEAREST_NEIGHBOR")
    value = graph.add("concat", [value, value], [1, 22, 27, 8], attributes="axis = 3 : i32")
    value = graph.add("reduce_max", [value], [1, 1, 27, 8], attributes="axis = 1 : i32")
    return graph, graph.add(
        "slice", [value, graph.numbers(0, 0, 1, 0), graph.numbers(1, 1, 20, 8)], [1, 1, 20, 8]
    )


PAIRS = {
    "layout-transpose": layout,
    "inner-transpose": inner_layout,
    "channel-count": channels,
    "narrow-depthwise": depthwise,
    "large-skip": skip,
    "float-operator": floats,
}
for name, make in PAIRS.items():
    for suffix in ("", "-edited"):
        graph, result = make(bool(suffix))
        graph.save(name + suffix, result)
for suffix in ("", "-dynamic"):
    graph, result = varied(bool(suffix))
    graph.save("varied" + suffix, result)
