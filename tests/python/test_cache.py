"""Whatever happens to the cache, a run gives the right result."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import sys

import pytest

from tests.support.command import COMMAND, warploom

SOURCE = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
RESULT = "y: f32[3] = [14, 14, 14]\n"


class Cache:
    """A cold cache, and a compiler that counts its runs."""

    def __init__(self, folder):
        self.folder, self.kernel, self.log = folder / "my cache", folder / "twice.loom", folder / "log"
        self.compiler = folder / "compiler"
        self.kernel.write_text(SOURCE)
        self.compiler.write_text(f'#!/bin/sh\necho run >> "{self.log}"\nexec c++ "$@"\n')
        self.compiler.chmod(0o755)
        self.env = {"WARPLOOM_CACHE": str(self.folder), "WARPLOOM_CXX": str(self.compiler)}
        self.words = ["run", self.kernel, "--target=cpu", "--size=N=3", "--in=x=7"]

    def run(self, **env):
        """How many compilations there have been, after one more right run."""
        assert warploom(*self.words, env=self.env | env).stdout == RESULT
        return len(self.log.read_text().split())

    def entries(self):
        return sorted(self.folder.glob("*/*"))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def test_a_second_run_compiles_nothing_until_the_compiler_changes(cache):
    assert [cache.run(), cache.run()] == [1, 1]
    cache.compiler.write_text(cache.compiler.read_text() + "# a new release\n")
    assert cache.run() == 2


def test_the_watchdog_is_part_of_the_key(cache):
    for watchdog in "010":
        words = ["compile", cache.kernel, "--target=sm_90", "--emit=asm"]
        warploom(*words, env=cache.env | {"WARPLOOM_WATCHDOG": watchdog})
    assert len([entry for entry in cache.entries() if entry.suffix == ".ptx"]) == 2


def test_sixteen_processes_share_a_cold_cache(cache):
    environment = os.environ | cache.env
    runs = [subprocess.Popen([COMMAND, *cache.words], env=environment, stdout=subprocess.PIPE) for _ in range(16)]
    assert [run.communicate()[0].decode() for run in runs] == [RESULT] * 16
    assert not [entry for entry in cache.entries() if entry.suffix == ".partial"]
    compilations = len(cache.log.read_text().split())
    assert cache.run() == compilations


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + b"!" + b[100:]])
def test_a_damaged_entry_is_made_again(cache, damage):
    cache.run()
    for entry in cache.entries():
        entry.write_bytes(damage(entry.read_bytes()))
    assert [cache.run(), cache.run()] == [2, 2]


@pytest.mark.parametrize("killed", [True, False], ids=["killed in mid-write", "disk full"])
def test_a_write_that_stops_halfway_leaves_no_entry(cache, killed):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)

    words = ["compile", cache.kernel, "--target=sm_90", "--emit=asm"]
    stopped = warploom(*words, env=cache.env, preexec_fn=limit_files, status=-signal.SIGXFSZ if killed else 0)
    assert [entry.suffix for entry in cache.entries()] == [".partial"] * killed
    whole = warploom(*words, env=cache.env).stdout
    assert ".entry twice" in whole
    assert killed or stopped.stdout == whole


def test_a_folder_that_cannot_be_written_only_costs_time(cache):
    assert [cache.run(WARPLOOM_CACHE=cache.kernel / "below a file") for _ in range(2)] == [1, 2]


def test_the_folder_is_private_and_is_not_trusted_once_others_can_write_it(cache):
    cache.run()
    folder = cache.entries()[0].parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o777)
    assert cache.run() == 2


def test_past_its_limit_the_least_recently_used_entries_go(cache):
    cache.run()
    folder = cache.entries()[0].parent
    shutil.rmtree(folder)
    folder.mkdir(0o700)
    for age in range(4):
        (folder / f"old{age}").write_bytes(bytes(400_000))
        os.utime(folder / f"old{age}", (1000 - age, 1000 - age))
    assert [cache.run(WARPLOOM_CACHE_MB=1), cache.run()] == [2, 2]
    assert [entry.name for entry in cache.entries() if entry.name.startswith("old")] == ["old0", "old1"]


def test_the_command_shows_and_clears_only_its_entries(cache):
    cache.run()
    (cache.folder / "notes.txt").write_text("mine")
    assert warploom("cache", env=cache.env).stdout.startswith(f"{cache.folder}\n{len(cache.entries())} entries")
    assert "\n0 entries" in warploom("cache", "--clear", env=cache.env).stdout
    assert (cache.folder / "notes.txt").exists()


def run_python(cache, program):
    prelude = f"import os, numpy, warploom\ntwice = warploom.kernel({SOURCE!r}, target='cpu')\n"
    subprocess.run([sys.executable, "-c", prelude + program], env=os.environ | cache.env, check=True, timeout=60)


def test_many_threads_compile_one_kernel_once(cache):
    program = """
from concurrent.futures import ThreadPoolExecutor
inputs = [numpy.full(64, n, "f4") for n in range(400)]
assert all((y == 2 * x).all() for x, y in zip(inputs, ThreadPoolExecutor(16).map(twice, inputs)))
"""
    run_python(cache, program)
    assert cache.log.read_text() == "run\n"


def test_a_forked_child_runs_a_parallel_kernel_that_its_parent_ran(cache):
    program = """
x = numpy.ones(1 << 22, "f4")
assert "omp parallel" in twice.source(x)
twice(x)
if os.fork() == 0:
    import signal
    signal.alarm(20)
    os._exit(0 if (twice(x) == 2).all() else 1)
assert os.wait()[1] == 0
"""
    run_python(cache, program)
