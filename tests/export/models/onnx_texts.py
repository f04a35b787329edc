"""Models in ONNX's text format, with settings that PyTorch's exporter never writes."""

import numpy as np
import onnx

IMAGE = "float[1,4,6,8] x"
# Each has its opset, inputs, outputs and body. A name that nothing defines is a weight of the shape in WEIGHTS.
TEXTS = {
    "resizes": (
        19,
        IMAGE,
        "float a, float b, float c, float d, float e",
        """
        twice = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()
        odd = Constant <value_floats = [1.0, 1.0, 1.7, 0.7]> ()
        a = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "ceil"> (x, "", twice)
        b = Resize <mode = "cubic", cubic_coeff_a = -0.5> (x, "", twice)
        c = Resize <mode = "linear", antialias = 1> (x, "", odd)
        d = Resize <coordinate_transformation_mode = "align_corners"> (x, "", odd)
        last = Constant <value_ints = [1, 8, 12, 8]> ()
        e = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, "", "", last)
        """,
    ),
    "windows": (
        19,
        IMAGE,
        "float a, float b, float c, float d, float e",
        """
        a = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (x)
        b = AveragePool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (x)
        c = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (x)
        d = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, kernel)
        e = ConvTranspose <strides = [2, 2], dilations = [2, 1], output_shape = [12, 15]> (x, kernel)
        """,
    ),
    "pieces": (
        17,
        IMAGE,
        "float a, float b, float c",
        """
        last = Constant <value_ints = [-1]> ()
        first = Constant <value_ints = [-99]> ()
        channels = Constant <value_ints = [1]> ()
        a = Slice (x, last, first, channels, last)
        b = ReduceSumSquare <axes = [1]> (x)
        c = HardSigmoid (x)
        """,
    ),
    "rarer": (
        24,
        IMAGE,
        "float a, float b, float c, float d, float e, float f, float g, float h",
        """
        channels = Constant <value_ints = [1]> ()
        sides = Constant <value_ints = [0, 1, 1, 0, 0, 1, 1, 0]> ()
        selu = Selu (x)
        soft = Softsign (x)
        a = Mean (selu, soft)
        b = LRN <size = 3> (x)
        c = LpNormalization <axis = 1> (x)
        d = RMSNormalization (x, row)
        e = ReduceLogSumExp (x, channels)
        f = Pad <mode = "reflect"> (x, sides)
        g = Swish (x)
        h = ReduceProd (x, channels)
        """,
    ),
    "pixels": (
        17,
        "uint8[1,6,8,4] x",
        "uint8 y",
        """
        planes = Transpose <perm = [0, 3, 1, 2]> (x)
        real = Cast <to = 1> (planes)
        smooth = AveragePool <kernel_shape = [2, 2]> (real)
        y = Cast <to = 2> (smooth)
        """,
    ),
    "unsigned": (
        21,
        "uint8[1,4,6,8] x",
        "uint8 y",
        """
        step = Constant <value_float = 0.02> ()
        middle = Constant <value = uint8 {128}> ()
        real = DequantizeLinear (x, step, middle)
        soft = Tanh (real)
        signed = QuantizeLinear <output_dtype = 3> (soft, step)
        back = DequantizeLinear (signed, step)
        twice = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()
        large = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (back, "", twice)
        y = QuantizeLinear (large, step, middle)
        """,
    ),
    "norms": (
        9,
        IMAGE,
        "float y",
        """
        mixed = Conv (x, square)
        folded = BatchNormalization (mixed, four, four, four, ones)
        cut = Relu (folded)
        y = BatchNormalization (cut, four, four, four, ones)
        ones = Abs (four)  # out of order, as a graph editor may leave it
        """,
    ),
    "branch": (
        13,
        "float[1,1,6,8] x",
        "float y",
        """
        dims = Shape (x)
        one = Constant <value_ints = [1]> ()
        channels = Gather (dims, one)
        is_grey = Equal (channels, one)
        plane = If (is_grey) <
            then_branch = squeezed () => (float flat) { flat = Squeeze (x, one) },
            else_branch = same () => (float whole) { whole = Identity (x) }
        >
        y = Relu (plane)
        """,
    ),
    # A byte cannot hold these, and ONNX does not say what becomes of them.
    "overflow": (
        17,
        IMAGE,
        "uint8 y",
        "far = Constant <value_float = 999.0> () [stretch] s = Mul (x, far) y = Cast <to = 2> (s)",
    ),
    "nonzero": (17, IMAGE, "int64 y", "[only] y = NonZero (x)"),
    "stash": (17, IMAGE, "float y", "[norm] y = LayerNormalization <stash_type = 11> (x, row)"),
    "float8": (19, IMAGE, "float y", "[narrow] small = Cast <to = 17> (x) y = Cast <to = 1> (small)"),
    "int4": (21, "int4[4] x", "float y", "y = Cast <to = 1> (x)"),
    "string": (17, "string[4] x", "float y", "y = Cast <to = 1> (x)"),
    "ancient": (6, IMAGE, "float y", "y = Relu (x)"),
}
WEIGHTS = {"kernel": (4, 2, 3, 3), "square": (4, 4, 1, 1), "row": (8,), "four": (4,)}


def model_of(opset, takes, gives, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({takes}) => ({gives}) {{ {body} }}'
    )
    for one in model.graph.output:  # the parser takes a bare type for a scalar's
        one.type.tensor_type.ClearField("shape")
    for name in WEIGHTS.keys() & {name for node in model.graph.node for name in node.input}:
        values = np.random.default_rng(0).normal(size=WEIGHTS[name]).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


if __name__ == "__main__":
    import sys

    for name, text in TEXTS.items():
        onnx.save(model_of(*text), f"{sys.argv[1]}/{name}.onnx")
