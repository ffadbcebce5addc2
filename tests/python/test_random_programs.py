"""Random loop programs on every target. `--long` runs 5,000; `-k` picks a seed."""

import contextlib
import re

import pytest

import warploom
from tests.support.compare import assert_close, assert_matches_interpreter, random_inputs, written_arrays
from tests.support.paths import CPU, GFX942, INTERPRETER, Path, multiprocessors
from tests.support.programs import Evaluator, shrink
from tests.support.random_forms import FORMS, random_form
from tests.support.random_programs import random_program

SEEDS = 6  # for each path; no two paths get the same ones
LONG_SEEDS = 1250
AMD_CHIPS = ["gfx942", "gfx1100", "gfx90a", "gfx1201", "gfx950"]


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        metafunc.parametrize("number", range(LONG_SEEDS if metafunc.config.getoption("--long") else SEEDS))


def difference(program, path):
    """What is wrong with the program's result on `path`, or None."""
    try:
        assert_matches_interpreter(str(program), path, exact=True, **program.sizes)
    except AssertionError as error:
        return str(error)
    return None


def test_matches_the_interpreter(path, number):
    """Every other program is scheduled as a large one would be: on CPU threads, or for a GPU that it fills."""
    program = random_program(f"{path} {number}")
    as_if_large = number % 2 == 1
    if path == GFX942:
        path = Path(AMD_CHIPS[number % len(AMD_CHIPS)])
    elif path == CPU and as_if_large:
        path = path.with_settings(threads=3)
    with multiprocessors(1) if as_if_large else contextlib.nullcontext():
        if difference(program, path):
            smallest = shrink(program, lambda part: is_valid(part) and difference(part, path))
            pytest.fail(f"{difference(smallest, path)}\nat {program.sizes}, shrunk to:\n{smallest}")


def test_a_binding_is_right_or_refused(long):
    path, accepted = Path("sm_90"), 0
    for seed in range(500 if long else 6):
        program = random_program(seed, bindings=True)
        try:
            path.kernel(str(program)).source(sizes=program.sizes)
        except warploom.Error as refusal:
            assert re.search("@|bound to|binding", str(refusal).splitlines()[0])
            continue
        assert not difference(program, path), f"at {program.sizes}:\n{program}"
        accepted += 1
    assert accepted


def test_scans_and_scatters_among_other_loops(long):
    path, shared = Path("sm_90", {"scan": "look_back", "scatter": "parallel"}), 0
    for seed in range(3000 if long else 70):
        program = random_program(f"shared {seed}")
        if re.search(r"tickets|_writer|_keys", path.kernel(str(program)).ir("tiles", sizes=program.sizes)):
            assert not difference(program, path), f"at {program.sizes}:\n{program}"
            shared += 1
    assert shared


def check_random_form(path, name, seed):
    """Every other one is scheduled as a large one would be."""
    program = random_form(name, seed)
    eager = {"scatter": "parallel"} | (
        {"patch": "on", "balance": "on", "scan": "look_back"} if path.is_gpu else {"threads": 3}
    )
    path = path.with_settings(**eager) if seed % 2 == 0 else path
    assert not difference(program, path), f"seed {seed} at {program.sizes}:\n{program}"


@pytest.mark.parametrize("name", FORMS)
def test_the_forms_with_schedules_of_their_own(name, long):
    for seed in range(100 if long else 3):
        path = [Path("sm_90"), GFX942, CPU, Path("sm_80"), Path("gfx1100")][seed % 5]
        with multiprocessors(1):
            check_random_form(path, name, seed)


def is_valid(program):
    try:
        INTERPRETER.kernel(str(program))
    except warploom.Error:
        return False
    return True


def test_the_interpreter_matches_plain_python(long):
    for seed in range(2000 if long else 100):
        program = random_program(seed) if seed % 4 else random_form(FORMS[seed // 4 % len(FORMS)], seed)
        kernel = INTERPRETER.kernel(str(program))
        inputs = random_inputs(kernel, program.sizes, seed, exact=True)
        expected = Evaluator(program, inputs)
        for name, result in written_arrays(kernel, INTERPRETER, inputs).items():
            assert_close(result, expected.array(name), name=f"in\n{program}at {program.sizes}, '{name}'")
