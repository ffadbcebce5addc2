"""Exported kernels build with the vendor's compiler alone, and the installed package builds a sample project."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.command import BUILD, EXAMPLES, warploom


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Scratch(ctypes.Structure):
    _fields_ = (
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("counters", ctypes.c_void_p),
        ("counter_bytes", ctypes.c_size_t),
        ("fault", ctypes.c_void_p),
    )


# Workspace, a loop on the host, an index that is data, a stride that is a variable, and names that C or the launcher
# also uses.
SMOOTH = """
kernel smooth(stream: i32, größe: f32, int: i32[N], size_t: f32[N]) -> (error: f32[N]) {
  var dry: f32[N]
  error[i] = größe * size_t[int[i]]
  for t in 0..stream {
    dry[i] = error[i] + error[N - 1 - i] * 2
    error[i] = dry[i] - dry[N - 1 - i] * 0.5
  }
}
"""


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    """Calls the exported SMOOTH, and returns its message and its fault's."""
    folder = tmp_path_factory.mktemp("export")
    (folder / "smooth.loom").write_text(SMOOTH)
    flags = ["--target=cpu", "--size=N=100001", "--strides=size_t=3"]
    warploom("compile", folder / "smooth.loom", *flags, "-o", folder / "my-smooth.cpp")
    run("cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-include", folder / "my-smooth.h", "/dev/null")
    run("c++", "-std=c++20", "-fopenmp", "-shared", "-fPIC", folder / "my-smooth.cpp", "-o", folder / "smooth.so")
    library = ctypes.CDLL(folder / "smooth.so")
    for function in (library.my_smooth_launch, library.my_smooth_scratch_needed, library.my_smooth_fault_message):
        function.restype = ctypes.c_char_p

    def call(indices, values, result, lend=True):
        sizes = ctypes.c_int64(len(result)), ctypes.c_int64(values.strides[0] // 4)
        fault = ctypes.c_int32()
        scratch = Scratch(fault=ctypes.addressof(fault))
        library.my_smooth_scratch_needed(3, *sizes, ctypes.byref(scratch))
        memory = np.full(scratch.workspace_bytes + 256, 0xFF, "u1")
        scratch.workspace = (memory.ctypes.data + 255) // 256 * 256 if lend else None
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (indices, values, result)]
        message = library.my_smooth_launch(3, ctypes.c_float(2), *pointers, *sizes, ctypes.byref(scratch), None)
        return (message or b"").decode(), (library.my_smooth_fault_message(fault) or b"").decode()

    return call


def test_an_exported_kernel_serves_other_sizes_and_strides(smooth):
    indices, values, result = np.int32([4, 0, 1, 1, 2]), np.arange(25, dtype="f4")[::5], np.empty(5, "f4")
    assert smooth(indices, values, result) == ("", "")
    expected = 2 * values[indices]
    for _ in range(3):
        expected = expected + expected[::-1] * 2
        expected = expected - expected[::-1] * 0.5
    np.testing.assert_array_equal(result, expected)


def test_the_launcher_checks_its_arguments(smooth):
    indices, values, result = np.zeros(8, "i4"), np.ones(16, "f4")[::2], np.full(9, 7, "f4")
    assert "compiled for 2 <= N" in smooth(indices, values, result[:1])[0]
    assert "not aligned" in smooth(indices, values, result[1:])[0]
    assert "overlaps" in smooth(indices, values, values.base[:8])[0]
    assert "workspace" in smooth(indices, values, result[:8], lend=False)[0]
    assert (result == 7).all()
    assert "out of bounds" in smooth(indices + 8, values, result[:8])[1]


@pytest.mark.parametrize(("shape", "element"), [("2, N // 4, 8", "i, n, j"), ("2, 8, N // 4", "i, j, n")])
def test_an_extent_that_was_one_at_export_keeps_its_stride_or_is_checked(shape, element, tmp_path):
    text = f"kernel twice(z: f32[N], x: f32[{shape}]) -> (y: f32[{shape}]) {{ y[{element}] = 2 * x[{element}] }}"
    (tmp_path / "twice.loom").write_text(text)
    warploom("compile", tmp_path / "twice.loom", "--target=cpu", "--size=N=4", "-o", tmp_path / "twice.cpp")
    run("c++", "-std=c++20", "-fopenmp", "-shared", "-fPIC", tmp_path / "twice.cpp", "-o", tmp_path / "twice.so")
    launch = ctypes.CDLL(tmp_path / "twice.so").twice_launch
    launch.restype = ctypes.c_char_p
    z, x, y = np.zeros(12, "f4"), np.arange(48, dtype="f4"), np.zeros(48, "f4")
    message = launch(*(ctypes.c_void_p(array.ctypes.data) for array in (z, x, y)), ctypes.c_int64(12), None, None)
    if element.endswith("n"):
        assert b"compiled for N // 4 == 1" in message
    else:
        assert message is None
        np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_cuda_export_compiles_without_a_warning(tmp_path):
    warploom("compile", EXAMPLES / "matmul.loom", "--target=sm_90", "-o", tmp_path / "matmul.cu")
    flags = "-std=c++17 -c -gencode arch=compute_90a,code=sm_90a -Werror all-warnings"
    run("nvcc", *flags.split(), tmp_path / "matmul.cu", "-o", tmp_path / "matmul.o")


def test_a_hip_export_compiles_against_the_hip_headers(tmp_path):
    clang = next(filter(None, (shutil.which(f"clang++-{version}") for version in (22, 21, 20, 19))), None)
    if not clang or not Path("/usr/include/hip/hip_runtime.h").exists():
        pytest.skip("needs clang and libamdhip64-dev")
    warploom("compile", EXAMPLES / "matmul.loom", "--target=gfx90a", "-o", tmp_path / "matmul.hip")
    flags = "-std=c++17 -fsyntax-only --offload-host-only --offload-arch=gfx90a -nogpulib --rocm-path=/usr"
    # Older HIP headers need a macro that newer clangs have dropped.
    run(clang, *flags.split(), "-D__AMDGCN_WAVEFRONT_SIZE=64", tmp_path / "matmul.hip")


def test_the_sample_project_builds_against_the_installed_package(tmp_path):
    prefix, build = tmp_path / "my prefix", tmp_path / "build"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DSAMPLE_CUDA={bool(shutil.which('nvcc'))}"]
    run("cmake", "-S", EXAMPLES / "cmake_project", "-B", build, "-G", "Ninja", *options)
    run("cmake", "--build", build, "-j", 1)
    assert run(build / "just_in_time").startswith("4 10\n'x1' must be f32[k], but it is f32[2]")
    shutil.rmtree(prefix)
    assert run(build / "ahead_of_time") == "4.5 10.5\n"
