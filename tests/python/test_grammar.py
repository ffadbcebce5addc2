"""The TextMate grammar against the language. It has only `match` rules, in syntax that Python's `re` shares."""

import json
import re

import pytest

import warploom
from tests import ROOT

RULES = json.loads((ROOT / "editors" / "loom.tmLanguage.json").read_text())["patterns"]
SCANNER = re.compile("|".join(f"(?P<rule{n}>{rule['match']})" for n, rule in enumerate(RULES)))


def scopes(line):
    return {match[0]: RULES[int(match.lastgroup[4:])].get("name", "kernel") for match in SCANNER.finditer(line)}


def test_a_line_is_split_as_the_compiler_splits_it():
    found = scopes("for x1 in 0..12 @block.x { sum[x1] max= bf16(1.5e-3) } # if")
    assert {text: scope.split(".")[0] for text, scope in found.items()} == {
        **dict.fromkeys(["for", "in", "..", "max="], "keyword"),
        **dict.fromkeys(["0", "12", "1.5e-3"], "constant"),
        "@block.x": "entity",
        "bf16": "support",
        "# if": "comment",
    }


def test_it_knows_every_function():
    with pytest.raises(warploom.Error, match="the functions are") as caught:
        warploom.kernel("kernel k() { let a = no_such_function(1) }")
    names = str(caught.value).split("the functions are")[1].split()
    assert {scopes(f"{name}(")[name] for name in names} == {"support.function.loom"}
