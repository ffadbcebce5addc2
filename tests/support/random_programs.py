"""Seeded random loop programs: dependences, aliasing accesses, conditions, odd steps, reductions, index statements."""

import random
import re
from dataclasses import dataclass, field

from tests.support.programs import Array, Assign, Branch, Let, Loop, Program, lines_of

SIZES = ("N", "M", "K")
INPUT_BOUND = 2  # Arguments hold whole numbers of at most this magnitude.
MOST_TRIPS = 12_000
MOST_LINES = 16  # of one nest
MOST_GROWTH = 300_000  # What one statement may add to an element, so that all of them stay below 2^24.


@dataclass(frozen=True)
class Place:
    """What is known at a point of the program."""

    indices: dict = field(default_factory=dict)  # name: (lowest, highest)
    lets: dict = field(default_factory=dict)  # name: bound
    trips: int = 1

    def with_index(self, name, low, high):
        return Place(self.indices | {name: (low, max(low, high))}, self.lets, self.trips * max(1, high - low + 1))


class Generator:
    def __init__(self, seed, bindings):
        self.random = random.Random(seed)
        self.bindings = bindings
        extents = self.pick((1, 2, 3, 5), (4, 7, 8, 9, 13, 16), (5, 17, 32, 33), (3, 8, 40, 67), (2, 24, 130, 300))
        self.sizes = {name: self.pick(*extents) for name in SIZES}
        self.inputs = [self.array(name, "in", rank) for name, rank in (("p", 2), ("q", 2), ("r", 1))]
        self.inputs.append(Array("s", "i32", SIZES, "in") if self.volume(SIZES) < 30_000 else self.array("s", "in", 1))
        self.inputs += [Array(f"v{size}", "i32", (size,), "in") for size in SIZES]
        roles = {"a": "inout", "b": "inout", "c": "out", "d": self.pick("out", "inout"), "t": "var", "u": "var"}
        self.written = [self.array(name, role, self.pick(0, 1, 1, 2, 2, 2)) for name, role in roles.items()]
        self.focus = self.written
        self.lets = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def extent(self, text):
        return eval(text, {}, self.sizes)

    def volume(self, shape):
        return self.extent(" * ".join(f"({extent})" for extent in shape) or "1")

    def array(self, name, role, rank):
        shape = tuple(self.pick(*SIZES) + self.pick("", "", "", " + 1", " + 2") for _ in range(rank))
        types = ("bf16", "bf16", "f32", "i32") if role == "in" else ("i32", "f32", "f32", "bf16", "i8", "i64", "f64")
        return Array(name, self.pick(*types), shape, role)

    def affine(self, place, avoid=()):
        """An expression of the indices, with its lowest and highest value."""
        unused = [name for name in place.indices if name not in avoid]
        name = self.pick(*(unused if unused and self.chance(0.9) else place.indices))
        other = self.pick(*place.indices)
        (low, high), (other_low, other_high) = place.indices[name], place.indices[other]
        size = self.pick(*SIZES)
        last = self.sizes[size] - 1
        forms = [
            (f"{name} + 1", low + 1, high + 1),
            (f"{name} - 1", low - 1, high - 1),
            (f"{name} + 2", low + 2, high + 2),
            (f"{size} - 1 - {name}", last - high, last - low),
            (f"{name} // 2", low // 2, high // 2),
            (f"2 * {name}", 2 * low, 2 * high),
            (f"{name} % 3", 0, 2),
            (f"{name} + {other}", low + other_low, high + other_high),
        ]
        return (name, low, high) if self.chance(0.6) else self.pick(*forms)

    def subscript(self, place, extent, avoid):
        for _ in range(6 if place.indices and self.chance(0.93) else 0):
            text, low, high = self.affine(place, avoid)
            if low >= 0 and high < self.extent(extent):
                return text
        if not place.indices or self.chance(0.3):
            return self.pick("0", f"{extent} - 1")
        if self.chance(0.4):
            table = self.pick(*self.inputs[4:], *self.focus)
            one_index = Place(dict([self.pick(*place.indices.items())]))
            return f"i32({self.element(table, one_index, gathers=False)} * 3) % ({extent})"
        text = self.affine(place, avoid)[0]
        return self.pick(f"({text}) % ({extent})", f"max(0, min({text}, {extent} - 1))")

    def subscripts(self, array, place, gathers=True):
        chosen = []
        for extent in array.shape:
            text = self.subscript(place, extent, chosen) if gathers else f"({self.affine(place)[0]}) % ({extent})"
            chosen.append(text)
        return tuple(chosen)

    def element(self, array, place, gathers=True):
        return f"{array.name}[{', '.join(self.subscripts(array, place, gathers))}]"

    def condition(self, place):
        if place.indices and self.chance(0.6):
            left = self.affine(place)[0]
            right = self.pick(self.affine(place, [left])[0], self.pick(*SIZES) + " // 2", "2")
            text = self.pick(f"{left} {self.pick('<', '<=', '>=', '==', '!=')} {right}", f"({left}) % 2 == 0")
        else:
            text = f"{self.element(self.pick(*self.inputs, *self.focus), place)} {self.pick('> 0', '!= 1', '< 2')}"
        return f"({text} {self.pick('and', 'or')} {self.condition(place)})" if self.chance(0.15) else text

    def leaf(self, place):
        """A value, and a bound on its magnitude."""
        kind = self.pick(*["input"] * 5, *["written"] * 3, "index", "number", "pad", "let")
        if kind == "written":
            return f"{self.element(self.pick(*self.focus), place)} % 7", 7
        if kind == "index" and place.indices:
            return f"({self.affine(place)[0]}) % 5", 5
        if kind == "let" and place.lets:
            return self.pick(*place.lets.items())
        if kind == "number":
            return self.pick("1", "2", "3"), 3
        array = self.pick(*self.inputs)
        if kind == "pad" and place.indices:
            return f"pad({array.name}[{', '.join(self.affine(place)[0] for _ in array.shape)}], 0)", INPUT_BOUND
        return self.element(array, place), INPUT_BOUND

    def reduction(self, place, depth):
        index, size = f"r{len(place.indices)}", self.pick(*SIZES)
        kind = self.pick("sum", "sum", "sum", "max", "min", "argmax")
        end, count = size, self.sizes[size]
        if kind == "sum" and place.indices and self.chance(0.2):
            end, (_, count) = self.pick(*place.indices.items())
        inner = place.with_index(index, 0, count - 1)
        if inner.trips > 4 * MOST_TRIPS:
            return self.leaf(place)
        text, bound = self.value(inner, depth)
        return f"{kind}({text} for {index} in 0..{end})", max(1, count) * bound

    def value(self, place, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.leaf(place)
        kind = self.pick("+", "-", "*", "*", "max", "if", "reduction", "reduction")
        if kind == "reduction":
            text, bound = self.reduction(place, depth - 1)
        else:
            (a, x), (b, y) = self.value(place, depth - 1), self.value(place, depth - 1)
            texts = {"max": f"max({a}, {b})", "if": f"({a} if {self.condition(place)} else {b})"}
            text, bound = texts.get(kind, f"(({a}) {kind} ({b}))"), x * y if kind == "*" else x + y
        return (text, bound) if bound <= 2000 else (f"({text}) % 11", 11)

    def assignment(self, place):
        array = self.pick(*self.focus)
        subscripts, free = list(self.subscripts(array, place)), []
        for axis, extent in enumerate(array.shape):
            index = f"f{axis}"
            inner = place.with_index(index, 0, self.extent(extent) - 1)
            if inner.trips <= MOST_TRIPS and self.chance(0.15 if len(place.indices) > len(free) else 0.9):
                place, subscripts[axis] = inner, index
                free.append((index, extent))
        symbol = self.pick("=", "=", "=", "+=", "+=", "+=", "max=", "min=", "*=")
        text, bound = self.value(place)
        if symbol == "*=":
            text = f"1 - 2 * (({text}) % 2)"
        elif bound * place.trips > MOST_GROWTH:
            text = f"({text}) % 5"
        if symbol in ("=", "max=") and self.chance(0.4):
            text = f"{self.element(self.pick(array, *self.focus), place)} + {text}"
        if array.type.startswith("i"):
            text = f"i32({text})"
        return Assign(array.name, tuple(subscripts), symbol, text, tuple(free))

    def loop(self, place):
        size = self.pick(*SIZES)
        count = self.sizes[size]
        ranges = [("0", size, 0, count - 1)] * 6 + [
            ("1", size, 1, count - 1),
            ("1", f"{size} - 1", 1, count - 2),
            ("0", "3", 0, 2),
        ]
        for other, (low, high) in place.indices.items():
            ranges += [("0", f"{other} + 1", 0, high), (other, size, low, count - 1)]
        if self.chance(0.06):
            ranges = [("0", f"i32({self.element(self.pick(*self.inputs, *self.focus), place)}) % {size}", 0, count - 1)]
        begin, end, low, high = self.pick(*ranges)
        index = "ijkl"[len(place.indices)]
        inner = place.with_index(index, low, high)
        if inner.trips > MOST_TRIPS:
            return self.assignment(place)
        step = self.pick(*[1] * 10, 2, 3, 7, -1, -1, -3)
        if step < 0:
            begin, end = f"{end} - 1", f"{begin} - 1"
        levels = (("grid.x", "grid.y"), ("block.x", "block.x(48)", "warp"), ("block.y(3)", "lane"), ("",))
        binding = self.pick(*levels[len(place.indices)]) if self.bindings and self.chance(0.6) else ""
        return Loop(index, begin, end, step, self.block(inner), binding)

    def block(self, place):
        body = []
        for _ in range(self.pick(1, 1, 1, 2, 2, 3)):
            if self.chance((0.8, 0.55, 0.3, 0.1, 0)[len(place.indices)]):
                body.append(self.loop(place))
            elif self.chance(0.15):
                otherwise = (self.assignment(place),) if self.chance(0.4) else ()
                body.append(Branch(self.condition(place), self.block(place), otherwise))
            else:
                if self.chance(0.12):
                    self.lets += 1
                    text, bound = self.value(place)
                    body.append(Let(f"x{self.lets}", text))
                    place = Place(place.indices, place.lets | {f"x{self.lets}": bound}, place.trips)
                body.append(self.assignment(place))
        return tuple(body)

    def nest(self):
        while len(lines_of(nest := self.loop(Place()))) > MOST_LINES:
            pass
        return nest

    def program(self):
        body = []
        for _ in range(self.pick(2, 3)):
            # Few arrays to a nest make for dependences; many make for parallel loops.
            self.focus = self.random.sample(self.written, self.pick(1, 2, 3, 6))
            body.append(self.nest() if self.chance(0.75) else self.assignment(Place()))
        text = str(Program((), {}, tuple(body)))
        shown = []
        for array in self.written:
            if array.role == "var" and re.search(rf"\b{array.name}\[", text) and self.chance(0.8):
                shown.append(Array(f"{array.name}_out", array.type, array.shape, "out"))
                free = tuple((f"f{axis}", extent) for axis, extent in enumerate(array.shape))
                indices = tuple(index for index, _ in free)
                body.append(Assign(shown[-1].name, indices, "=", f"{array.name}[{', '.join(indices)}]", free))
        return Program((*self.inputs, *self.written, *shown), self.sizes, tuple(body))


def random_program(seed, bindings=False):
    """With `bindings`, loops are bound to levels at random, whether that is safe or not."""
    return Generator(seed, bindings).program()
