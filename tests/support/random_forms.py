"""Seeded random programs in the forms that have schedules of their own, with random terms, types and sizes."""

from tests.support.programs import Array, Assign, Branch, Let, Loop, Order, Program
from tests.support.random_programs import Generator, Place

FORMS = ("scan", "scatter", "counter", "sort", "steps", "mixing", "triangle", "rows", "window", "pairs", "in_place")


class FormGenerator(Generator):
    """`S` is a small size. The arrays `a` and `c` have the shape `[N, M]`, and `h` has `[N, S]`."""

    def __init__(self, seed):
        super().__init__(seed, bindings=False)
        self.sizes |= {"N": self.pick(1, 2, 5, 8, 13), "M": self.pick(3, 16, 24, 37, 72), "K": self.pick(2, 8, 9, 40)}
        self.sizes["S"] = self.pick(2, 3, 4, 8, 12, 16)
        number = self.pick("f32", "f32", "i32", "f64")
        self.inputs[:2] = Array("p", self.pick("bf16", "f32"), ("N", "M"), "in"), Array("q", "f32", ("M", "S"), "in")
        self.inputs[3] = Array("s", "i32", ("S", "S"), "in")
        self.focus = self.inputs
        self.written = [
            Array("a", self.pick(number, "bf16"), ("N", "M"), "inout"),
            Array("c", number, ("N", "M"), "out"),
            Array("h", number, ("N", "S"), self.pick("var", "inout")),
            Array("m", number, ("N", "S", "S"), "inout"),
            Array("t", number, ("M", "M"), "var"),
            Array("n", "i32", ("S",), "inout"),
        ]

    def term(self, **indices):
        """A small whole number that depends on these indices, each of which runs up to a size."""
        place = Place({name: (0, self.sizes[size] - 1) for name, size in indices.items()})
        plain = [
            f"{array.name}[{', '.join(self.pick(*[i for i in indices if indices[i] == size]) for size in array.shape)}]"
            for array in self.inputs
            if set(array.shape) <= set(indices.values())
        ]
        counter = " + 7 * ".join(indices)
        others = [self.leaf(place)[0], f"i32(uniform(5, {counter}) * 3)", f"(1 if {self.condition(place)} else 2)"]
        return f"i32({self.pick(*plain) if plain and self.chance(0.7) else self.pick(*others)})"

    def over(self, index, size, *body):
        backwards = self.chance(0.2)
        return Loop(index, f"{size} - 1", "-1", -1, body) if backwards else Loop(index, "0", size, 1, body)

    def scan(self):
        term, free = self.term(b="N", j="M"), (("b", "N"),)
        step = self.pick(("+=", term), ("max=", term), ("=", f"h[b, 0] * (1 - 2 * ({term} % 2)) + {term}"))
        return [
            self.over("j", "M", Assign("h", ("b", "0"), *step, free), Assign("c", ("b", "j"), "=", "h[b, 0]", free))
        ]

    def scatter(self):
        place = f"({self.term(j='M')} + {self.pick('j', '0')}) % S"
        store = Assign("h", ("b", place), self.pick("=", "+=", "+=", "max="), self.term(b="N", j="M"), (("b", "N"),))
        show = Assign("c", ("b", "j"), "=", "h[b, j % S]", (("b", "N"), ("j", "M")))
        return [self.over("j", "M", Branch(f"{self.term(j='M')} != 1", (store,)) if self.chance(0.4) else store), show]

    def counter(self):
        body = [Assign("c", ("0", "j"), "=", "n[e]"), Assign("n", ("e",), "+=", self.pick("1", "3"))]
        return [self.over("j", "M", Let("e", f"({self.term(j='M')} + j // 3) % S"), *self.random.sample(body, 2))]

    def sort(self):
        show = Assign("a", ("b", "j"), "=", f"order[j{self.pick('', ' % 2')}]", (("b", "N"), ("j", "M")))
        return [Order("order", f"p[0, c] * {self.pick(1, -1)} + q[c, 0]", "M"), show]

    def steps(self):
        terms = [self.term(b="N", j="M", e="S") for _ in range(3)]
        update = Assign("h", ("b", "e"), "=", f"(h[b, e] * {terms[0]} + {terms[1]}) % 7", (("b", "N"), ("e", "S")))
        total = f"{self.pick('sum', 'max')}(h[b, e] * {terms[2]} for e in 0..S)"
        return [self.over("j", "M", update, Assign(self.pick("a", "c"), ("b", "j"), "=", total, (("b", "N"),)))]

    def mixing(self):
        mixed = f"({self.pick('sum', 'max')}(h[b, f] * s[e, f] for f in 0..S) + {self.term(b='N', j='M', e='S')}) % 7"
        update = Assign("h", ("b", "e"), "=", mixed, (("b", "N"), ("e", "S")))
        return [self.over("j", "M", update, Assign("c", ("b", "j"), "=", "h[b, j % S]", (("b", "N"),)))]

    def triangle(self):
        """Some of these may be turned to go by columns, and others may not."""
        other = self.pick("m[b, j, e]", "m[b, j, e]", "m[b, e, j]", "m[b, e, i]", "m[b, i - 1, i]", "s[j, e]")
        value = f"(m[b, i, j] - sum(m[b, i, e] * {other} for e in 0..j) + {self.term(b='N', i='S')}) % 5"
        ends = self.pick(("0", "i"), ("0", "i + 1"), ("i", "S"))
        row = Loop("j", *ends, 1, (Assign("m", ("b", "i", "j"), "=", value, (("b", "N"),)),))
        diagonal = Assign("m", ("b", "i", "i"), "=", "sum(m[b, i, e] for e in 0..i + 1) % 5", (("b", "N"),))
        return [Loop("i", "1" if "i - 1" in other else "0", "S", 1, (row, diagonal)[: self.pick(1, 2)])]

    def rows(self):
        """The rows overlap, and are in no order."""
        bounds = [Let("low", "abs(vN[b]) * (M // 3)"), Let("high", "abs(vN[(b + 1) % N]) * (M // 2)")]
        total = f"sum({self.term(b='N', j='M', e='S')} * vM[j] for j in low..high)"
        store = Assign("c", ("b", "0"), self.pick("=", "+="), total)
        wide = Assign("m", ("b", "0", "e"), "=", total, (("e", "S"),))
        return [Loop("b", "0", "N", 1, (*bounds, wide) if self.chance(0.4) else (*bounds, Let("e", "0"), store))]

    def window(self):
        row = self.pick("b", "b + g - 1", "b - g")
        column = (
            self.pick("j + e - 2", "2 * j + e - 1", "j - e", "j + 2 * e") if row == "b" or self.chance(0.7) else "j"
        )
        inner = f"{self.pick('sum', 'max')}(pad(p[{row}, {column}], 0) * {self.term(e='S', j='M')} for e in 0..S)"
        value = f"sum({inner} for g in 0..{self.pick(1, 3)})"
        return [Assign(self.pick("a", "c"), ("b", "j"), self.pick("=", "+="), value, (("b", "N"), ("j", "M")))]

    def pairs(self):
        apart = f"sum((q[j, e] - q[i, e]) * (q[j, e] + {self.term(j='M')}) for e in 0..2)"
        total = f"{self.pick('sum', 'min', 'argmax')}(t[i, j] * {self.term(j='M')} for j in 0..M)"
        return [
            Assign("t", ("i", "j"), "=", apart, (("i", "M"), ("j", "M"))),
            Assign("c", ("0", "i"), self.pick("=", "+="), total, (("i", "M"),)),
        ]

    def in_place(self):
        other = self.pick("a[b, M - 1 - j]", "a[b, (j + M // 2) % M]", "pad(a[b, j - 1], 0)", "a[b, 0]", "a[0, j]")
        return [
            Assign("a", ("b", "j"), "=", f"{other} + a[b, j] * {self.term(b='N', j='M')}", (("b", "N"), ("j", "M")))
        ]


def random_form(name, seed):
    generator = FormGenerator(f"{name} {seed}")
    body = tuple(getattr(generator, name)())
    return Program((*generator.inputs, *generator.written), generator.sizes, body)
