"""What `explain` expects of a call."""

import re
from typing import NamedTuple

MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
BYTES = {"B": 1, "bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


class Estimate(NamedTuple):
    microseconds: float
    workspace_bytes: float

    def __lt__(self, limits):
        """Whether both are below their limits."""
        return self.microseconds < limits[0] and self.workspace_bytes < limits[1]


def estimate_of(kernel, sizes):
    text = kernel.explain(sizes=sizes)
    time = re.search(r"^  in all +([\d.]+) (\w+)", text, re.MULTILINE)
    space = re.search(r"^  workspace +([\d.]+) (\w+)", text, re.MULTILINE)
    return Estimate(float(time[1]) * MICROSECONDS[time[2]], float(space[1]) * BYTES[space[2]] if space else 0)
