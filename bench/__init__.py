"""warploom's benchmarks. Run them from the repository's root: `python3 -m bench --help`."""

import sys
from pathlib import Path

# Last, so that an installed package or PYTHONPATH wins over the one that `make` builds.
sys.path.append(str(Path(__file__).resolve().parents[1] / "build" / "python"))
