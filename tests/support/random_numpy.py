"""Seeded NumPy functions that rebind, swap, view and update arrays inside loops and branches.

All values are small integers, so `@warploom.jit` must give exactly NumPy's answer, or refuse.
"""

import random

ARRAYS = ("a", "b", "c", "d")
SCALARS = ("s", "t")
HELPERS = """import numpy as np


def bump(x, by):
    x += by
    return x


def both_ways(x):
    return x, x[::-1]


def either(x, y):
    if x[0] > y[1]:
        return x
    return y


"""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # A program of a few kinds of statement is refused less often than one of all kinds.
        self.kinds = self.random.sample(range(len(self.statements([]))), self.random.randint(3, 6))

    def number(self, indices):
        x, pick = self.random.choice(ARRAYS), self.random.choice
        return pick([*SCALARS, "n", "2", f"{x}[{self.position(indices)}]", f"{x}.sum()", f"{x}.max()"])

    def position(self, indices):
        return self.random.choice([*indices, *indices, "0", "-1", "2"])

    def condition(self, indices):
        return f"{self.number(indices)} % {self.random.choice([2, 3])} == 0"

    def statements(self, indices):
        x, y, z = self.random.sample(ARRAYS, 3)
        s, t = self.random.sample(SCALARS, 2)
        other, number, at = self.random.choice(ARRAYS), self.number(indices), self.position(indices)
        return [
            f"{x} = {y}",
            f"{x} = {y}",
            f"{x}, {y} = {y}, {x}",
            f"{x}, {y}, {z} = {y}, {z}, {x}",
            f"{z} = {x}; {x} = {y}; {y} = {z}",
            f"{x}, {y} = {y}, {x} + {y}",
            f"{x} = {y} = {other} + 1",
            f"{x} = {other}[::-1]",
            f"{x} = {other}.copy()",
            f"{x} = {other} + {number}",
            f"{x} = {other} * 2; {x}[{at}] = 1",
            f"{x} = m[{at}]",
            f"{x} = m[:, {at}]",
            f"{x}, {y} = both_ways({other} + 1)",
            f"{x} = either({y}, {other})",
            f"{x} = bump({other}, {number})",
            f"{x} = {y} * 2 + bump({other}, 1)",
            f"{x} = np.add({y}, 1, out={other})",
            f"{x} += {number}",
            f"{x} -= {other}",
            f"{x}[1:] = {other}[:-1]",
            f"{x}[{at}] = {number}",
            f"{x}[{at}], {y}[0] = {y}[0], {x}[{at}]",
            f"{x}[{y} % 2 == 0] += 1",
            f"m[{at}] += {x}",
            f"{s} = {number}",
            f"{s} += {number}",
            f"{s}, {t} = {t}, {number}",
        ]

    def block(self, indices, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 4)):
            chance = self.random.random()
            if chance < 0.3 / (1 + 2 * depth) and depth < 2:
                lines += self.loop(indices, depth)
            elif chance < 0.25 and depth < 3:
                lines += [f"if {self.condition(indices)}:", *indented(self.block(indices, depth + 1, in_loop))]
                if in_loop and self.random.random() < 0.4:
                    lines.append("    " + self.random.choice(["break", "continue"]))
                elif self.random.random() < 0.4:
                    lines += ["else:", *indented(self.block(indices, depth + 1, in_loop))]
            elif chance < 0.45:
                lines.append(f"e = (e * 3 + ({self.random.choice(ARRAYS)} * np.arange(1, 5)).sum()) % 1000003")
            else:
                lines.append(self.statements(indices)[self.random.choice(self.kinds)])
        return lines

    def loop(self, indices, depth):
        index = f"i{depth}"
        body = self.block([*indices, index], depth + 1, in_loop=True)
        trips = self.random.choice(["n", "n", "3", "4", "m[0, 0] % 4"])
        if self.random.random() < 0.25:
            return [f"{index} = -1", f"while {index} + 1 < {trips}:", f"    {index} += 1", *indented(body)]
        return [f"for {index} in range({trips}):", *indented(body)]


def indented(lines):
    return ["    " + line for line in lines]


def program(seed):
    """A module with `f(a, b, m, n)`: two vectors of 4, a 4 x 4 matrix, and a count of up to 4."""
    generator = Generator(seed)
    body = ["c = a * 2", "d = np.zeros_like(b)", "s = t = e = a[0]"]
    body += generator.block([], 1, in_loop=False) if generator.random.random() < 0.3 else []
    for _ in range(generator.random.choice([1, 1, 2])):
        body += generator.loop([], 0)
    body += generator.block([], 1, in_loop=False) if generator.random.random() < 0.5 else []
    kept = generator.random.sample(ARRAYS + SCALARS, generator.random.randint(0, 3))
    body.append(f"return {', '.join(['e', *kept])},")
    return HELPERS + "\n".join(["def f(a, b, m, n):", *indented(body), ""])
