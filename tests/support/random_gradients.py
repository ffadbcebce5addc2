"""Seeded random loop programs on `f64`, which are smooth at almost every input."""

from tests.support.programs import Array, Assign
from tests.support.random_programs import SIZES, Generator

FUNCTIONS = ["sin({})", "tanh({})", "sigmoid({})", "exp(sin({}))", "sqrt(2 + cos({}))", "gelu({})", "silu({})"]
FUNCTIONS += ["relu({} + 0.3)", "abs({} - 0.2)", "-({})", "log(2 + tanh({}))", "sin({}) ** 2"]


class SmoothGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed, bindings=False)
        self.sizes = {name: self.pick(1, 2, 3, 3, 4, 5) for name in SIZES}
        self.inputs[3] = Array("s", "f64", SIZES, "in")

    def array(self, name, role, rank):
        return Array(name, "f64", super().array(name, role, rank).shape, role)

    def leaf(self, place):
        kind = self.pick(*["input"] * 5, *["written"] * 4, "number", "pad", "let")
        if kind == "written":
            # Many trips through a steep function would be chaotic, and differences would say nothing.
            element = self.element(self.pick(*self.focus), place)
            return f"{min(0.5, 4 / place.trips):.3f} * " + self.pick("sin({})", "{}").format(element), 1
        if kind == "let" and place.lets:
            return self.pick(*place.lets.items())
        if kind == "number":
            return self.pick("0.7", "1.3"), 1
        array = self.pick(*self.inputs[:4])
        if kind == "pad" and place.indices:
            return f"pad({array.name}[{', '.join(self.affine(place)[0] for _ in array.shape)}], 0)", 1
        return self.element(array, place), 1

    def softmax(self, place):
        """A weighted sum, whose maximum may or may not cancel."""
        index, size = f"r{len(place.indices)}", self.pick(*SIZES)
        inner = place.with_index(index, 0, self.sizes[size] - 1)
        score, over = f"sin({self.leaf(inner)[0]} * {self.leaf(inner)[0]})", f"for {index} in 0..{size}"
        weight = f"exp({score} - max({score} {over}))"
        return f"(sum({weight} * {self.leaf(inner)[0]} {over}) / sum({weight} {over}))"

    def value(self, place, depth=2):
        kind = self.pick("plain", "plain", "plain", "function", "quotient", "rare") if depth else "plain"
        if kind == "function":
            return self.pick(*FUNCTIONS).format(self.value(place, depth - 1)[0]), 1
        if kind == "quotient":
            return f"({self.value(place, depth - 1)[0]}) / (2 + sin({self.leaf(place)[0]}))", 1
        if kind == "rare" and self.chance(0.5):
            return self.softmax(place), 1
        if kind == "rare":
            index, size = f"r{len(place.indices)}", self.pick(*SIZES)
            term = self.leaf(place.with_index(index, 0, self.sizes[size] - 1))[0]
            return f"prod(sin({term}) for {index} in 0..{size})", 1
        return super().value(place, depth)[0], 1

    def assignment(self, place):
        statement = super().assignment(place)
        for index, extent in statement.free:
            place = place.with_index(index, 0, self.extent(extent) - 1)
        text = self.value(place)[0]
        text = f"1 + 0.2 * sin({text})" if statement.operator == "*=" else self.pick("{}", "tanh({})").format(text)
        if statement.operator == "=" and self.chance(0.4):
            text = f"0.5 * {self.element(self.pick(*self.focus), place)} + {text}"
        return Assign(statement.array, statement.subscripts, statement.operator, text, statement.free)


def random_smooth_program(seed):
    return SmoothGenerator(seed).program()
