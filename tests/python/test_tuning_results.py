"""A tuning result is the user's work: it stays, it is found again, and one that cannot be used is reported."""

import ctypes
import ctypes.util
import os
import subprocess
import sys

import pytest

from tests.support.command import warploom

SOURCE = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
WORDS = ["twice.loom", "--target=cpu", "--size=N=3"]


@pytest.fixture(scope="module")
def tuned_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "twice.loom").write_text(SOURCE)
    warploom("tune", *WORDS, "--candidates=1", cwd=folder, env={"WARPLOOM_CACHE": "cache"})
    return folder


@pytest.fixture
def entries(tuned_once, tmp_path, monkeypatch):
    subprocess.run(["cp", "-a", f"{tuned_once}/.", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WARPLOOM_CACHE", "cache")
    return sorted(tmp_path.glob("cache/*/*.tuned"))


def is_tuned():
    done = warploom("explain", *WORDS)
    assert done.stderr == ""
    return "tuned:" in done.stdout


def test_it_outlasts_eviction_and_clearing_until_asked_for_by_name(entries):
    warploom("compile", *WORDS, "--emit=asm", env={"WARPLOOM_CACHE_MB": 0})
    assert sorted(entries[0].parent.iterdir()) == entries
    assert "tuning results" in warploom("cache", "--clear").stdout
    assert is_tuned()
    warploom("cache", "--clear-tuned")
    assert not is_tuned()


@pytest.mark.parametrize("lost", [0, 1])
def test_it_is_found_by_the_ir_or_by_the_text_and_then_kept_under_both(entries, lost):
    """A release that translates the text differently finds only one entry, as does one that follows 0.1.0."""
    entries[lost].unlink()
    assert is_tuned()
    assert entries[lost].exists()


def test_it_outlasts_a_comment_but_not_another_formula(entries, tmp_path):
    (tmp_path / "twice.loom").write_text(f"# Doubles.\n{SOURCE}")
    assert is_tuned()
    (tmp_path / "twice.loom").write_text(SOURCE.replace("2 *", "3 *"))
    assert not is_tuned()


def store(entry, text):
    """With the checksum that the cache expects."""

    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
    xxh3.restype = Hash
    parts = b"".join(len(part).to_bytes(8, "little") + part.encode() for part in (entry.name, text))
    checksum = xxh3(parts, ctypes.c_size_t(len(parts)))
    entry.write_text(f"{text}{checksum.high:016x}{checksum.low:016x}")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda entry: entry.write_text(entry.read_text()[:-1]), "is damaged"),
        (lambda entry: store(entry, "warploom tuning, version 2\n"), "from a later release"),
        (lambda entry: store(entry, "warploom tuning, version 1\nthreads=0\n"), "threads=0 cannot hold"),
        (lambda entry: store(entry, "warploom tuning, version 1\nwings=2\n"), "no setting 'wings'"),
    ],
    ids=["damaged", "later", "refused", "unknown"],
)
def test_an_unusable_one_is_reported_and_left_alone(entries, spoil, cause):
    for entry in entries:
        spoil(entry)
    before = [entry.read_bytes() for entry in entries]
    done = warploom("run", *WORDS, "--in=x=7")
    assert done.stdout == "y: f32[3] = [14, 14, 14]\n"
    assert "a tuning result for twice is not used" in done.stderr
    assert cause in done.stderr
    assert warploom("run", *WORDS, "--untuned").stderr == ""
    assert [entry.read_bytes() for entry in entries] == before


def python(program, **environment):
    prelude = (
        "import numpy, warploom\nx = numpy.ones(3, 'f4')\nload = lambda: warploom.load('twice.loom', target='cpu')\n"
    )
    command = [sys.executable, "-c", prelude + program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stderr


def test_python_reports_it_once(entries):
    for entry in entries:
        store(entry, "warploom tuning, version 1\nthreads=0\n")
    assert python("load()(x); load()(x)").count("is not used") == 1


def test_tune_says_when_it_cannot_store_its_winner(entries):
    nowhere = {"WARPLOOM_CACHE": "twice.loom/below"}
    assert "cannot store the winner" in warploom("tune", *WORDS, "--candidates=1", env=nowhere, status=1).stderr
    assert "lasts only as long as the process" in python("load().tune(x)", **nowhere)
