"""`pip` builds the package from a git URL, and the wheel works in a clean environment."""

import os
import re
import subprocess
import sys

import pytest

from tests import ROOT

RUNTIMES = re.compile(r"linux-vdso|ld-linux|lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so")
PROGRAM = """
import numpy as np, warploom
assert warploom.einsum("ij,j", np.eye(2), np.array([3.0, 4.0])).tolist() == [3, 4]
"""


def test_the_wheel_stands_alone(long, tmp_path):
    if not long:
        pytest.skip("builds the whole project again; --long runs it")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout

    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "WARPLOOM_BUILD")}
    run(sys.executable, "-m", "venv", "clean")
    run("clean/bin/pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    run("clean/bin/pip", "install", *tmp_path.glob("*.whl"))
    run("clean/bin/python", "-c", PROGRAM)
    assert "sm_90" in run("clean/bin/warploom", "targets")
    [package] = tmp_path.glob("clean/lib/*/site-packages/warploom")
    for line in run("ldd", *package.glob("_native*.so")).splitlines():
        assert RUNTIMES.search(line) or str(package) in line, line
