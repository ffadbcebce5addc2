"""The files of examples/, and sizes to try them at."""

from tests import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.loom"))

# No tile divides these, and they keep rows aligned, as the fast paths need. Other names get 24.
SIZES = {"M": 150, "N": 136, "K": 200, "B": 2, "H": 4, "G": 2, "S": 150, "D": 64, "R": 37, "C": 72, "W": 11, "F": 40}


def sizes_for(kernel):
    return {name: SIZES.get(name, 24) for name in kernel.sizes}
