"""The package installs from a git URL and from its manylinux wheel, and then works outside the checkout."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests import ROOT
from tests.support.samples import samples_of

RUNTIMES = re.compile(r"linux-vdso|ld-linux|lib(c|m|z|dl|pthread|gcc_s|stdc\+\+)\.so")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PROGRAM = """
import ml_dtypes, numpy as np, warploom
assert warploom.einsum("ij,j", np.eye(2), np.array([3.0, 4.0])).tolist() == [3, 4]
x, w, bias = (np.ones(shape, ml_dtypes.bfloat16) for shape in [(2, 8), (3, 8), (3,)])
assert warploom.load("linear_gelu.loom")(x, w, bias).tolist() == [[9] * 3] * 2
"""


@pytest.fixture
def run(long, tmp_path):
    """Runs commands in a folder that holds a clean environment."""
    if not long:
        pytest.skip("builds the whole project again; --long runs it")
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "WARPLOOM_BUILD")}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout

    run(sys.executable, "-m", "venv", "clean")
    return run


def assert_stands_alone(run, folder):
    kernel = next(sample for sample in samples_of(ROOT / "README.md") if sample.language == "loom")
    (folder / "linear_gelu.loom").write_text(kernel.code, encoding="utf-8")
    run("clean/bin/python", "-c", PROGRAM)
    assert "wgmma" in run("clean/bin/warploom", "compile", "linear_gelu.loom", "--target", "sm_90")
    [packages] = folder.glob("clean/lib/*/site-packages")
    for program in [*packages.glob("warploom/_native*.so"), packages / "warploom" / "warploom"]:
        for line in run("ldd", program).splitlines():
            assert RUNTIMES.search(line) or str(packages) in line, line
    assert list(packages.glob("warploom-*.dist-info/licenses/bundled/LGPL-3"))


def test_a_git_url_installs_with_the_oldest_versions_that_it_names(run, tmp_path):
    needs = PROJECT["build-system"]["requires"] + PROJECT["project"]["dependencies"]
    run("clean/bin/pip", "install", *(need.replace(">=", "==") for need in needs))
    run("clean/bin/pip", "install", "--no-build-isolation", f"git+{ROOT.as_uri()}")
    assert_stands_alone(run, tmp_path)


def test_the_wheel_is_for_manylinux(run, tmp_path):
    run("make", "-C", ROOT, "wheel", f"BUILD={tmp_path / 'build'}")
    [wheel] = tmp_path.glob("build/dist/warploom-*-abi3-manylinux*.whl")
    run("clean/bin/pip", "install", wheel)
    assert_stands_alone(run, tmp_path)
