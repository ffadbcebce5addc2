"""Convolutions of every kind, in the ways that people write them."""

import dataclasses
import math
import random
import re
from dataclasses import dataclass

from tests.support.compare import assert_matches_interpreter, random_inputs

FORWARD = ("forward", "forward masked", "forward nested", "forward loops")
TRANSPOSED = ("scatter", "scatter loops", "gather", "gather in the factor")
SPELLINGS = (*FORWARD, "weight gradient", *TRANSPOSED)
# These leave a term out at the edge. The others multiply by a zero there, which may or may not keep a weight's NaN.
LEAVE_TERMS_OUT = ("forward masked", "forward loops", "scatter", "scatter loops")


@dataclass(frozen=True)
class Axis:
    """`wide = stride * narrow + dilation * tap - padding`. A forward convolution reads the wide array."""

    wide: int
    taps: int = 3
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    pool: int = 1  # So many neighbours of a forward convolution's result give their maximum.

    @property
    def narrow(self):
        return (self.wide + 2 * self.padding - self.dilation * (self.taps - 1) - 1) // self.stride + 1


@dataclass(frozen=True)
class Convolution:
    spelling: str
    axes: tuple[Axis, ...]
    batch: int
    channels: int  # of the wide array, in one group
    filters: int  # of the narrow array, in one group
    groups: int = 1
    channels_last: bool = True
    type: str = "bf16"  # `cast` reads `f32` arrays through `bf16(...)`
    epilogue: bool = False
    named_taps: bool = False  # The filter's sides are sizes.

    def _each(self, pattern):
        return [pattern.format(n=n, a=axis) for n, axis in enumerate(self.axes)]

    def _at(self, name, first, channel, places):
        parts = [first, *places, channel] if self.channels_last else [first, channel, *places]
        return f"{name}[{', '.join(parts)}]"

    def _factor(self, element):
        return {"tf32": f"tf32({element})", "cast": f"bf16({element})"}.get(self.type, element)

    @property
    def is_pooled(self):
        return any(axis.pool > 1 for axis in self.axes)

    @property
    def sizes(self):
        sizes = {"B": self.batch, "C": self.channels, "F": self.filters}
        for n, axis in enumerate(self.axes):
            sizes |= {f"H{n}": axis.wide, f"P{n}": axis.narrow, f"R{n}": axis.taps}
        return {name: size for name, size in sizes.items() if re.search(rf"\b{name}\b", self.text)}

    @property
    def text(self):
        stored = "f32" if self.type in ("tf32", "cast") else self.type
        channels, filters = self.channels, self.filters
        is_grouped = self.groups > 1
        c_all, f_all, c_own, f_own = (
            map(str, (self.groups * channels, self.groups * filters, channels, filters)) if is_grouped else "CFCF"
        )
        sides = self._each("R{n}" if self.named_taps else "{a.taps}")
        wide = "x: " + self._at(stored, "B", c_all, self._each("H{n}"))
        narrow = "y: " + self._at(stored, "B", f_all, self._each("P{n}"))
        weights = "w: " + self._at(stored, f_all, c_own, sides)
        p, r, i = self._each("p{n}"), self._each("r{n}"), self._each("i{n}")
        places = self._each("{a.stride} * p{n} + {a.dilation} * r{n} - {a.padding}")
        inside = " and ".join(f"0 <= {place} < H{n}" for n, place in enumerate(places))
        is_padded = any(axis.padding for axis in self.axes)
        x = self._at("x", "b", f"f // {filters} * {channels} + c" if is_grouped else "c", places)
        padded_x = self._factor(f"pad({x}, 0)" if is_padded else x)
        y, w = self._at("y", "b", "f", p), self._at("w", "f", "c", r)
        taps = [f"r{n} in 0..{side}" for n, side in enumerate(sides)]
        positions = self._each("p{n} in 0..P{n}")

        def loops(ranges, statement):
            body = f"if {inside} {{ {statement} }}" if is_padded else statement
            return "".join(f"for {each} {{ " for each in ranges) + body + " }" * len(ranges)

        def kernel(inputs, result, body):
            return f"kernel convolution({', '.join(inputs)}) -> ({result}) {{\n  {body}\n}}"

        def finished(inputs, result, target, total, index, extent):
            if self.epilogue:
                inputs, total = [*inputs, f"bias: {stored}[{extent}]"], f"relu({total} + bias[{index}])"
            return kernel(inputs, result, f"{target} = {total}")

        mask = f" if {inside} else 0" * is_padded
        total = {
            "forward": f"sum({padded_x} * {self._factor(w)} for {', '.join(r)}, c)",
            "forward masked": f"sum({self._factor(x)} * {self._factor(w)}{mask} for c, {', '.join(r)})",
            "forward nested": f"sum(sum({padded_x} * {self._factor(w)} for c) for {', '.join(r)})",
        }.get(self.spelling)
        if total and self.is_pooled:
            pooled = "y: " + self._at(stored, "B", f_all, self._each("P{n} // {a.pool}"))
            inputs = [wide, weights, f"bias: {stored}[{f_all}]"]
            window = self._at("z", "b", "f", self._each("{a.pool} * p{n} + u{n}"))
            first = f"let {self._at('z', 'b', 'f', positions)} = relu({total} + bias[f])"
            second = f"{y} = max({window} for {', '.join(self._each('u{n} in 0..{a.pool}'))})"
            return kernel(inputs, pooled, f"{first}\n  {second}")
        if total:
            return finished([wide, weights], narrow, y, total, "f", f_all)
        if self.spelling == "forward loops":
            ranges = ["b in 0..B", f"f in 0..{f_all}", *positions, f"c in 0..{c_own}", *taps]
            return kernel([wide, weights], narrow, loops(ranges, f"{y} += {self._factor(x)} * {self._factor(w)}"))
        if self.spelling == "weight gradient":
            total = f"sum({padded_x} * {self._factor(y)} for b, {', '.join(p)})"
            return kernel([wide, narrow], weights, f"{w} = {total}")
        if self.spelling.startswith("scatter"):
            f, c = (f"g * {filters} + f", f"g * {channels} + c") if is_grouped else "fc"
            term = f"{self._factor(self._at('y', 'b', f, p))} * {self._factor(self._at('w', f, 'c', r))}"
            ranges = ["b in 0..B", *[f"g in 0..{self.groups}"] * is_grouped, *positions, *taps, f"c in 0..{c_own}"]
            if self.spelling == "scatter":
                term = f"sum({term} for f in 0..{f_own})"
            else:
                ranges.insert(1, f"f in 0..{f_own}")
            return kernel([narrow, weights], wide, loops(ranges, f"{self._at('x', 'b', c, places)} += {term}"))
        moved = self._each("(i{n} + {a.padding} - {a.dilation} * r{n})")
        pairs = list(zip(moved, self.axes, strict=True))
        divides = " and ".join(f"{place} % {axis.stride} == 0" for place, axis in pairs)
        f, c = (f"c // {channels} * {filters} + f", f"c % {channels}") if is_grouped else "fc"
        source = self._factor(f"pad({self._at('y', 'b', f, [f'{place} // {a.stride}' for place, a in pairs])}, 0)")
        weight = self._factor(self._at("w", f, c, r))
        term = (
            f"({source} * {weight} if {divides} else 0)"
            if self.spelling == "gather"
            else f"({source} if {divides} else 0) * {weight}"
        )
        total = f"sum({term} for {', '.join(r)}, f in 0..{f_own})"
        return finished([narrow, weights], wide, self._at("x", "b", "c", i), total, "c", c_all)

    def inputs(self, path, spoilt):
        """Small whole numbers. With `spoilt`, NaN and infinity lie in the corners, which the edges leave out."""
        inputs = random_inputs(path.kernel(self.text), self.sizes, exact=True)
        first, second = list(inputs.values())[:2]
        for array in ([first, second] if self.spelling in LEAVE_TERMS_OUT else [first]) * spoilt:
            array.flat[0], array.flat[-1] = math.nan, math.inf
        return inputs

    def check(self, path, spoilt=False):
        """Every element must equal the interpreter's. Returns the kernel."""
        try:
            return assert_matches_interpreter(self.text, path, self.inputs(path, spoilt), exact=True, **self.sizes)
        except Exception as error:
            error.add_note(f"{self}\n{self.text}\n{self.sizes}")
            raise


def random_convolution(seed, most_products=150_000):
    generator = random.Random(seed)
    choice = generator.choice

    def axis(longest):
        taps, stride, dilation = choice([1, 2, 3, 3, 3, 4, 5, 7]), choice([1, 1, 2, 2, 3, 4]), choice([1, 1, 1, 2, 3])
        reach = dilation * (taps - 1) + 1
        padding = choice([0, reach // 2, generator.randrange(reach)])
        return Axis(max(reach - 2 * padding, 1) + generator.randrange(longest), taps, stride, padding, dilation)

    spelling, rank = SPELLINGS[seed % len(SPELLINGS)], choice([1, 2, 2, 2, 3])
    longest = round(most_products ** (0.3 / rank)) + 2
    while True:
        case = Convolution(
            spelling,
            tuple(axis(longest) for _ in range(rank)),
            batch=choice([1, 2, 3, 16]),
            channels=choice([1, 3, 4, 8, 16, 20, 32, 64]),
            filters=choice([3, 8, 16, 24, 32, 64]),
            groups=choice([1, 1, 1, 2, 3]),
            channels_last=choice([True, False]),
            type=choice(["bf16", "bf16", "f16", "tf32", "cast"]),
            epilogue=choice([True, False]),
            named_taps=choice([True, False, False]),
        )
        if spelling in FORWARD[:3] and choice([True, False, False]):
            pools = [min(choice([1, 2, 2, 2, 3, 4]), each.narrow) for each in case.axes]
            axes = (dataclasses.replace(each, pool=pool) for each, pool in zip(case.axes, pools, strict=True))
            case = dataclasses.replace(case, axes=tuple(axes))
        products = case.batch * case.groups * case.channels * case.filters
        for each in case.axes:
            products *= each.taps * (each.wide if spelling.startswith("gather") else each.narrow)
        if products <= most_products:
            return case
