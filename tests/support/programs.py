"""Loop programs as trees, which print as the language and also run in plain Python.

Expressions are text that is both the language and, nearly, Python. All values are whole numbers that every type
involved holds exactly, or rounds at a store, so any right schedule gives the very same result.
"""

import dataclasses
import functools
import operator
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

OPERATORS = {"=": lambda old, new: new, "+=": operator.add, "*=": operator.mul, "max=": max, "min=": min}
ROUNDING = {"bf16": lambda v: int(ml_dtypes.bfloat16(float(v))), "i8": lambda v: (v + 128) % 256 - 128}


@dataclass(frozen=True)
class Array:
    name: str
    type: str
    shape: tuple
    role: str  # in, inout, out or var

    def __str__(self):
        return f"{self.name}: {self.type}[{', '.join(self.shape)}]"


@dataclass(frozen=True)
class Assign:
    array: str
    subscripts: tuple
    operator: str
    value: str
    free: tuple = ()  # (index, extent) for each index that no loop binds


@dataclass(frozen=True)
class Let:
    name: str
    value: str


@dataclass(frozen=True)
class Order:
    """The values of `c` in `0..extent`, in the order of their keys."""

    name: str
    key: str
    extent: str


@dataclass(frozen=True)
class Loop:
    index: str
    begin: str
    end: str
    step: int
    body: tuple
    binding: str = ""


@dataclass(frozen=True)
class Branch:
    condition: str
    body: tuple
    otherwise: tuple = ()


@dataclass(frozen=True)
class Program:
    arrays: tuple
    sizes: dict
    body: tuple

    def __str__(self):
        having = {role: [a for a in self.arrays if a.role == role] for role in ("in", "inout", "out", "var")}
        parameters = ", ".join([*map(str, having["in"]), *(f"inout {a}" for a in having["inout"])])
        lines = [line for statement in (*having["var"], *self.body) for line in lines_of(statement)]
        return (
            "\n  ".join([f"kernel random({parameters}) -> ({', '.join(map(str, having['out']))}) {{", *lines]) + "\n}\n"
        )


def lines_of(statement):
    def indented(body):
        return [f"  {line}" for inner in body for line in lines_of(inner)]

    match statement:
        case Array():
            return [f"var {statement}"]
        case Let(name, value):
            return [f"let {name} = {value}"]
        case Order(name, key, extent):
            return [f"let {name}[place] = argsort({key} for c in 0..{extent})"]
        case Assign(array, subscripts, symbol, value):
            return [f"{array}[{', '.join(subscripts)}] {symbol} {value}"]
        case Loop(index, begin, end, step, body, binding):
            options = (f" step {step}" if step != 1 else "") + (f" @{binding}" if binding else "")
            return [f"for {index} in {begin}..{end}{options} {{", *indented(body), "}"]
        case Branch(condition, body, otherwise):
            return [
                f"if {condition} {{",
                *indented(body),
                *(["} else {", *indented(otherwise)] if otherwise else []),
                "}",
            ]


@functools.cache
def compiled(expression):
    expression = re.sub(r"in ([\w +-]+)\.\.([\w +-]+)\)", r"in range(\1, \2))", expression)
    expression = re.sub(r"pad\((\w+)\[([^\]]*)\], 0\)", r"\1.get((\2), 0)", expression)
    return compile(expression.replace("[]", "[()]"), "<expression>", "eval")


def key_of(index):
    """As Python spells a subscript: one index is not a tuple."""
    return index[0] if len(index) == 1 else tuple(index)


@functools.cache
def accumulated_in(loop):
    """The arrays that appear in the loop only as the target of one operator such as `+=`."""
    text = "\n".join(lines_of(loop))
    updates = re.findall(r"^ *(\w+)\[.*?\] (\+=|\*=|max=|min=) ", text, re.MULTILINE)
    return {name for name, symbol in updates if updates.count((name, symbol)) == len(re.findall(rf"\b{name}\[", text))}


def philox(seed, counter):
    """Word `counter` of the stream, in Python's own integers."""
    low = 2**32 - 1
    block, key = counter % 2**64 // 4, [seed & low, seed >> 32 & low]
    a, b, c, d = block & low, block >> 32, 0, 0
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ key[0], second & low, first >> 32 ^ d ^ key[1], first & low
        key = [(key[0] + 0x9E3779B9) & low, (key[1] + 0xBB67AE85) & low]
    return (a, b, c, d)[counter % 4]


class Evaluator:
    """The language's rules, written apart from the compiler's front end."""

    def __init__(self, program, inputs):
        self.types = {array.name: array.type for array in program.arrays}
        self.names = {"i32": int, "argmax": lambda values: int(np.argmax(list(values))), **program.sizes}
        self.names["uniform"] = lambda seed, counter: (philox(seed, counter) >> 8) / 2**24
        self.shapes = {array.name: tuple(map(self.value, array.shape)) for array in program.arrays}
        for name, shape in self.shapes.items():
            self.names[name] = {key_of(i): int(inputs[name][i]) if name in inputs else 0 for i in np.ndindex(shape)}
        self.held = set()
        self.run(program.body)

    def array(self, name):
        return np.reshape(list(self.names[name].values()), self.shapes[name])

    def value(self, expression):
        return int(eval(compiled(expression), self.names))

    def rounded(self, array, value):
        return ROUNDING.get(self.types[array], int)(value)

    def run(self, body):
        for statement in body:
            match statement:
                case Let(name, value):
                    self.names[name] = self.value(value)
                case Order(name, key, extent):
                    keys = [eval(compiled(key), self.names | {"c": c}) for c in range(self.value(extent))]
                    self.names[name] = sorted(range(len(keys)), key=keys.__getitem__)
                case Branch(condition, then, otherwise):
                    self.run(then if self.value(condition) else otherwise)
                case Loop():
                    self.loop(statement)
                case Assign():
                    self.assign(statement)

    def loop(self, loop):
        held = {name for name in accumulated_in(loop) - self.held if self.types[name] in ROUNDING}
        self.held |= held
        for index in range(self.value(loop.begin), self.value(loop.end), loop.step):
            self.names[loop.index] = index
            self.run(loop.body)
        self.held -= held
        for name in held:
            self.names[name].update({key: self.rounded(name, value) for key, value in self.names[name].items()})

    def assign(self, assign):
        writes = []
        for point in np.ndindex(*(self.value(extent) for _, extent in assign.free)):
            self.names.update(zip((index for index, _ in assign.free), point, strict=True))
            writes.append((key_of([self.value(s) for s in assign.subscripts]), self.value(assign.value)))
        elements = self.names[assign.array]
        for key, value in writes:
            elements[key] = OPERATORS[assign.operator](elements[key], value)
        if assign.array not in self.held:
            elements.update({key: self.rounded(assign.array, elements[key]) for key, _ in writes})


def smaller_bodies(body):
    """Each body that has one statement less, or one condition less."""
    for position, statement in enumerate(body):
        replacements = [()]
        if isinstance(statement, Branch):
            replacements += [statement.body, statement.otherwise]
        for part in ("body", "otherwise"):
            replacements += [
                (dataclasses.replace(statement, **{part: b}),) for b in smaller_bodies(getattr(statement, part, ()))
            ]
        for replacement in replacements:
            yield body[:position] + replacement + body[position + 1 :]


def shrink(program, fails):
    """A smallest part of the program for which `fails` still holds."""
    for body in smaller_bodies(program.body):
        if fails(smaller := dataclasses.replace(program, body=body)):
            return shrink(smaller, fails)
    return program
