"""Forks and Ctrl-C in the middle of compiling and running. Each case is a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import warploom

signal.signal(signal.SIGINT, signal.default_int_handler)
TWICE = "kernel twice(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
x = np.ones(64, np.float32)

def press_after(seconds):
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)

def interrupted(call):
    try:
        call()
    except KeyboardInterrupt:
        return True
    return False

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


def run(script, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def stalling_compiler(tmp_path):
    """Its first run lasts until the file `go` exists."""
    script = tmp_path / "cxx"
    script.write_text(
        '#!/bin/sh\nif mkdir started; then echo $$ > pid; until [ -e go ]; do sleep 0.05; done; fi\nexec c++ "$@"\n'
    )
    script.chmod(0o755)
    return {"WARPLOOM_CXX": str(script), "WARPLOOM_CACHE": str(tmp_path / "cache")}


def test_a_child_compiles_what_its_parents_threads_were_compiling(tmp_path, stalling_compiler):
    script = """
    twice = warploom.kernel(TWICE, target="cpu")
    threads = [threading.Thread(target=twice, args=(x,), daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    wait_for("pid")
    try:
        in_child(lambda: twice(x)[0] == 2)
    finally:
        open("go", "w").close()
    for thread in threads:
        thread.join()
    """
    run(script, tmp_path, **stalling_compiler)


def test_forks_while_threads_analyse_and_generate(tmp_path):
    script = """
    def busy():
        while not done:
            kernels.append(warploom.kernel(TWICE, target="sm_90"))
            kernels[-1].source(x)

    done, kernels = False, [warploom.kernel(TWICE, target="sm_90")]
    threads = [threading.Thread(target=busy) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            in_child(lambda: all("twice" in kernel.source(x) for kernel in kernels[-2:]))
    finally:
        done = True
    """
    run(script, tmp_path)


ENDLESS = {
    "recurrence": "var s: f32; for t in 0..T { s = s * 0.5 + x[t % N] }; y[0] = s",
    "sum": "y[0] = sum(sin(f32(t)) for t in 0..T)",
    "rows": "y[i] = sum(sin(x[i] + f32(t)) for t in 0..T)",
    "triangle": "for i in 0..N { var s: f32; for t in 0..T * (i // 60) { s = sin(s + x[i]) }; y[i] = s }",
    "steps": "for t in 0..T { y[i in 1..N] = y[i - 1] * 0.5 + x[i] }",
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, "target='cpu'") for name in ENDLESS),
        ("recurrence", "target='interpreter'"),
        ("triangle", "target='sm_80', emulate=True"),
    ],
)
def test_ctrl_c_stops_a_call_and_the_kernel_still_works(tmp_path, name, options):
    script = f"""
    k = warploom.kernel("kernel k(x: f32[N], T: i64) -> (y: f32[N]) {{ {ENDLESS[name]} }}", {options})
    short, y = k(x, 3), np.zeros_like(x)
    press_after(0.5)
    assert interrupted(lambda: k(x, 10**13, out=y))
    y[:] = 7
    assert (k(x, 3) == short).all() and (y == 7).all()
    """
    run(script, tmp_path)


def test_ctrl_c_stops_the_compiler(tmp_path, stalling_compiler):
    script = """
    twice = warploom.kernel(TWICE, target="cpu")
    threading.Thread(target=lambda: (wait_for("pid"), press_after(0.1))).start()
    assert interrupted(lambda: twice(x))
    assert not os.path.exists("/proc/" + open("pid").read().strip())
    assert twice(x)[0] == 2
    """
    run(script, tmp_path, **stalling_compiler)


def test_other_threads_and_a_programs_own_handler_let_a_call_finish(tmp_path):
    script = """
    k = warploom.kernel("kernel k(T: i64) -> (y: i64) { for t in 0..T { y += 1 } }", target="interpreter")
    count, results, signals = 3 * 10**7, [], []
    other = threading.Thread(target=lambda: results.append(k(count)))
    other.start()
    press_after(0.05)
    assert interrupted(lambda: k(10**13))
    other.join()
    signal.signal(signal.SIGINT, lambda *_: signals.append(1))
    press_after(0.05)
    results.append(k(count))
    while not signals:
        time.sleep(0.01)
    assert results == [count, count]
    """
    run(script, tmp_path)


def test_a_child_runs_a_loop_that_data_ends(tmp_path):
    run(
        """
        halve = warploom.kernel('''kernel halve(inout x: f64[M, N]) {
          var top: f64 = 2
          while top > 1 { x[i, j] *= 0.5; top = max(x[i, j] for i, j) }
        }''', target="cpu")

        def halves():
            a = np.full((1024, 1024), 8.0)
            halve(a)
            return (a == 1).all()

        in_child(halves)
        """,
        tmp_path,
    )
