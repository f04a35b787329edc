"""Draws the blocks of a PyTorch network, as the lines that its author would write."""

import random
from typing import Any

from generated.plans import Block, Shape

_ACTIVATIONS = (
    *("ReLU()", "ReLU()", "ReLU6()", "LeakyReLU(0.1)", "LeakyReLU(0.2)", "PReLU()", "PReLU({c})", "ELU()"),
    *("GELU()", "GELU('tanh')", "SiLU()", "Mish()", "Softplus()", "Sigmoid()", "Tanh()", "Softmax(1)"),
    *("Hardswish()", "Hardsigmoid()", "Hardtanh()", "Hardtanh(0, 1)", "Hardtanh(-0.5, 2)"),
)


class Draw:
    """Each family is a method that returns an expression of `x`."""

    def __init__(self, block: Block, chance: random.Random, shape: Shape) -> None:
        self._name, self._chance = f"{block.family}{block.seed}", chance
        self._n, self._c, self._h, self._w = shape
        self.members: dict[str, str] = {}
        self.lines: list[str] = []
        self.takes: list[str] = []  # further inputs, in the shape of `x`
        self.gives: list[str] = []  # further outputs
        self.lines.append(f"x = {getattr(self, block.family)()}")

    def _pick(self, *choices: Any) -> Any:
        return self._chance.choice(choices)

    def _module(self, text: str) -> str:
        self.members[name := f"{self._name}_{len(self.members)}"] = f"nn.{text}"
        return f"self.{name}"

    def _divisor(self) -> int:
        return int(self._pick(*(one for one in range(1, self._c + 1) if self._c % one == 0)))

    def _groups(self) -> tuple[int, int]:
        groups = self._pick(1, 1, 1, self._c, self._divisor())
        return groups, groups * self._pick(1, 1, 2) if groups > 1 else self._pick(1, 3, 4, 5, 8)

    def _same(self, of: str = "x") -> str:
        kernel = self._pick(1, 3)
        return f"{self._module(f'Conv2d({self._c}, {self._c}, {kernel}, padding={kernel // 2})')}({of})"

    def _finished(self, text: str, channels: int) -> str:
        if self._pick(0, 0, 1):
            text = f"{self._module(f'BatchNorm2d({channels})')}({text})"
        if self._pick(0, 1):
            text = f"{self._module(self._pick(*_ACTIVATIONS).format(c=channels))}({text})"
        return text

    def conv(self) -> str:
        (groups, out), pick = self._groups(), self._pick
        rest = f"groups={groups}, bias={pick(True, True, False)}"
        match pick(*[2] * 10, 1, 3):
            case 1:
                made = self._module(f"Conv1d({self._c}, {out}, 3, padding=1, {rest})")
                return f"{made}(x.flatten(2)).reshape({self._n}, {out}, {self._h}, {self._w})"
            case 3:
                made = self._module(f"Conv3d(1, 2, {pick(3, (1, 3, 3))}, {pick(1, (1, 2, 2))}, padding=1)")
                return f"{made}(x.unsqueeze(1)).flatten(1, 2)"
        stride = pick(1, 1, 1, 2, 2, 3, (2, 1))
        padding = pick(0, 1, 1, 2, (0, 1), "same" if stride == 1 else "valid")
        mode = pick(*["zeros"] * 6, "reflect", "replicate", "circular")
        window = f"{pick(1, 2, 3, 3, 3, 4, 5, (1, 3), (5, 1))}, {stride}, {padding!r}, {pick(1, 1, 1, 2, 3)}"
        made = self._module(f"Conv2d({self._c}, {out}, {window}, {rest}, padding_mode={mode!r})")
        return self._finished(f"{made}(x)", out)

    def deconv(self) -> str:
        (groups, out), pick = self._groups(), self._pick
        window = f"{pick(1, 2, 2, 3, 3, 4, 4, (2, 3))}, {pick(1, 2, 2, 2, 3, (2, 1))}, {pick(0, 0, 1, 1, 2)}"
        rest = f"output_padding={pick(0, 0, 1)}, groups={groups}, bias={pick(True, True, False)}"
        made = self._module(
            f"ConvTranspose2d({self._c}, {out}, {window}, {rest}, dilation={pick(*[1] * 7, 2)})"
        )
        return self._finished(f"{made}(x)", out)

    def resize(self) -> str:
        pick, size = self._pick, (self._chance.randint(1, 24), self._chance.randint(2, 24))
        to = pick(
            f"size={size}", *[f"scale_factor={pick(2, 2, 2, 3, 4, 0.5, 0.5, 0.25, 1.5, 0.75, (2, 1))}"] * 2
        )
        mode = pick(*["nearest"] * 4, *["bilinear"] * 6, "nearest-exact", "bicubic", "area")
        corners = f", align_corners={pick(False, False, True)}" if mode.startswith("bi") else ""
        return f"F.interpolate(x, {to}, mode={mode!r}{corners})"

    def pool(self) -> str:
        pick = self._pick
        window = f"{pick(2, 2, 3, 3, 5, (2, 3))}, {pick(None, 1, 2, 2, 3)}, {pick(0, 0, 1, 2)}"
        window += f", ceil_mode={pick(False, False, True)}"
        size = pick(1, 1, 2, 3, (None, 1), (2, 5))
        text = pick(
            *[f"MaxPool2d({window}, dilation={pick(*[1] * 5, 2)})"] * 3,
            *[f"AvgPool2d({window}, count_include_pad={pick(True, False)})"] * 3,
            *[f"AdaptiveAvgPool2d({size})"] * 2,
            f"AdaptiveMaxPool2d({size})",
            None,
        )
        reduced = f"x.{pick('mean', 'amax', 'sum')}({pick(1, 3, (2, 3))}, keepdim=True)"
        return f"{self._module(text)}(x)" if text else reduced

    def pad(self) -> str:
        mode = self._pick("constant", "constant", "reflect", "replicate", "circular")
        least = self._pick(0, 0, -1) if mode == "constant" else 0
        count = self._pick(2, 4, 4, 6) if mode == "constant" else 4
        amounts = tuple(self._chance.randint(least, 3) for _ in range(count))
        value = f", {self._pick(0, 0, 0.5, -3.0)}" if mode == "constant" else ""
        return f"F.pad(x, {amounts}, {mode!r}{value})"

    def shuffle(self) -> str:
        pick, (n, c, h, w), groups = self._pick, (self._n, self._c, self._h, self._w), self._divisor()
        if pick(0, 0, 0, 1):
            by = pick(2, 2, 3)
            widened = self._module(f"Conv2d({c}, {pick(1, 3) * by * by}, 3, padding=1)")
            return f"F.pixel_shuffle({widened}(x), {by})"
        return str(
            pick(
                "F.pixel_shuffle(x, 2)",
                f"F.pixel_unshuffle(x[:, :, : {h // 2 * 2}, : {w // 2 * 2}], 2)",
                f"x.reshape({n}, {groups}, -1, {h}, {w}).transpose(1, 2).reshape({n}, {c}, {h}, {w})",
                f"x.permute{pick((0, 1, 3, 2), (0, 2, 3, 1), (0, 3, 1, 2))}",
                f"x.flip({pick(1, 3, (2, 3))})",
                f"x.roll({pick((1, 1), (-2, 3))}, (2, 3))",
                f"x[:, :, {pick('::2', '1::2', '1:-1', '::3')}, {pick('::2', '1:', ':-2')}]",
                "torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2]], 2)",
                f"x.repeat{pick((1, 2, 1, 1), (1, 1, 2, 2))}",
            )
        )

    def join(self) -> str:
        pick = self._pick
        match pick("branch", "branch", "branch", "input", "skip", "halves", "output"):
            case "input":
                self.takes.append(other := self._name)
            case "skip":
                coarse, mode = self._same("F.max_pool2d(x, 2)"), pick("nearest", "bilinear")
                other = f"F.interpolate({coarse}, size=x.shape[2:], mode={mode!r})"
            case "halves":
                self.lines.append("x, other = x.chunk(2, 1)")
                other = pick("other", "other.sigmoid()")
            case "output":
                self.lines.append(f"{self._name} = {self._same()}")
                self.gives.append(other := self._name)
            case _:
                other = self._finished(self._same(), self._c)
        return str(
            pick(
                *(
                    f"x + {other}",
                    f"F.relu(x + {other})",
                    f"x + 0.2 * {other}",
                    f"x - {other}",
                    f"x * {other}",
                ),
                *(f"torch.cat([x, {other}], {pick(1, 1, 1, 2, 3)})", f"torch.cat([{other}, x, x], 1)"),
                *(f"torch.maximum(x, {other})", f"x / ({other}.abs() + 1)", f"torch.lerp(x, {other}, 0.3)"),
            )
        )

    def norm(self) -> str:
        c, affine = self._c, self._pick(True, False)
        match self._pick("batch", "instance", "group", "layer", "rms", "unit", "fixed"):
            case "batch":
                return f"{self._module(f'BatchNorm2d({c}, affine={affine})')}(x)"
            case "instance":
                return f"{self._module(f'InstanceNorm2d({c}, affine={affine})')}(x)"
            case "group":
                return f"{self._module(f'GroupNorm({self._divisor()}, {c}, affine={affine})')}(x)"
            case "layer" | "rms" as kind:
                made = self._module(f"{'LayerNorm' if kind == 'layer' else 'RMSNorm'}({c}, 1e-5, {affine})")
                return f"{made}(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)"
            case "unit":
                return "F.normalize(x, dim=1)"
        return "(x - 0.45) / 0.225"

    def activation(self) -> str:
        if self._pick(0, 0, 0, 1):
            return str(
                self._pick("x.clamp(0, 1)", "x.clamp(min=0.1)", "x.abs()", "x**2", "1 - x", "(-x * x).exp()")
            )
        return f"{self._module(self._pick(*_ACTIVATIONS).format(c=self._c))}(x)"

    def attention(self) -> str:
        n, c, heads = self._n, self._c, self._divisor()
        match kind := self._pick("channel", "spatial", "written", "fused", "module"):
            case "channel":
                squeezed = f"{self._module(f'Conv2d({c}, 4, 1)')}(F.adaptive_avg_pool2d(x, 1)).relu()"
                gate = self._pick("torch.sigmoid", "F.hardsigmoid")
                return f"x * {gate}({self._module(f'Conv2d(4, {c}, 1)')}({squeezed}))"
            case "spatial":
                both = "torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)"
                return f"x * {self._module('Conv2d(2, 1, 3, padding=1)')}({both}).sigmoid()"
        self.lines += ["x = x[:, :, :6, :6]", "tokens = x.flatten(2).transpose(1, 2)"]
        if kind == "module":
            made = self._module(f"MultiheadAttention({c}, {heads}, batch_first=True)")
            mixed = f"{made}(tokens, tokens, tokens, need_weights=False)[0]"
        else:
            split = f"reshape({n}, -1, 3, {heads}, {c // heads}).permute(2, 0, 3, 1, 4).unbind(0)"
            self.lines.append(f"q, k, v = {self._module(f'Linear({c}, {3 * c})')}(tokens).{split}")
            written = "((q @ k.transpose(-2, -1) * 0.5).softmax(-1) @ v)"
            mixed = written if kind == "written" else "F.scaled_dot_product_attention(q, k, v)"
            mixed += f".transpose(1, 2).reshape({n}, -1, {c})"
        return f"x + {mixed}.transpose(1, 2).reshape(x.shape)"

    def dense(self) -> str:
        out, bias = self._pick(3, 4, 10), self._pick(True, True, False)
        if self._pick(0, 1):
            made = self._module(f"Linear({self._c}, {out}, {bias})")
            return f"{made}(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)"
        made = self._module(f"Linear({self._c * self._h * self._w}, {out}, {bias})")
        return f"{made}(x.flatten(1))[:, :, None, None]"
