"""Runs the built `warploom` command."""

import os
import subprocess
from pathlib import Path

from tests import ROOT

BUILD = Path(os.environ.get("WARPLOOM_BUILD", ROOT / "build")).resolve()
COMMAND = BUILD / "warploom"
EXAMPLES = ROOT / "examples"


def warploom(*words, status=0, env=None, **options):
    """The finished process, whose exit status must be `status`."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(
        [COMMAND, *map(str, words)], capture_output=True, text=True, env=environment, timeout=120, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
