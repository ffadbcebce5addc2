import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Last, so that an installed package or PYTHONPATH wins over the one that `make` builds.
sys.path.append(str(ROOT / "build" / "python"))
