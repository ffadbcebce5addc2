"""Checks that includes run one way between the folders of src/, and that no two types share a name.

Two different types of one name link without a word, and then each runs the other's destructor.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A folder includes only from itself and those before it.
LAYERS = [
    "ir",
    "target",
    "frontend",
    "analysis",
    "gradient",
    "common",
    "lower",
    "schedule",
    "emit",
    "runtime",
    "sim",
    "api",
    "cli",
]


def backward_includes(path: Path) -> Iterator[str]:
    folder = path.relative_to(ROOT / "src").parts[0]
    if folder not in LAYERS:
        yield f"src/{folder} is not among the layers in {Path(__file__).name}"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        included = re.match(r'#include "(\w+)/', line)
        if included and included[1] in LAYERS[LAYERS.index(folder) + 1 :]:
            yield f"{path.relative_to(ROOT)}:{number}: {folder}/ must not include from {included[1]}/"


def visible_types(path: Path) -> Iterator[str]:
    """The types that a formatted file defines outside any unnamed namespace."""
    namespaces: list[str] = []
    for line in path.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) ?\{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif all(namespaces) and (defined := re.match(r"(?:struct|class|enum class) (\w+) (?:final )?[:{]", line)):
            yield "::".join([*namespaces, defined[1]])


def sources(folder: str) -> list[Path]:
    return sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp"))


def main() -> int:
    faults = [fault for path in sources("src") for fault in backward_includes(path)]
    homes = defaultdict(list)
    for path in sources("src") + sources("include") + sources("python"):
        for name in visible_types(path):
            homes[name].append(str(path.relative_to(ROOT)))
    faults += [f"{name} is defined in {' and '.join(files)}" for name, files in homes.items() if len(files) > 1]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
