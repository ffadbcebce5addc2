"""`--in` gives a kernel what the user meant or refuses, and `--out` loses nothing."""

import io
import json
import os
import resource
import signal
import stat
import subprocess
import time
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import warploom
from tests.support import command

PAIR = "kernel pair(x: f32[N], w: f32[N]) -> (y: f32[N], z: f32[N]) { y[i] = x[i] * w[i]; z[i] = x[i] + w[i] }"
X, W = np.float32([1, 2, 3]), np.float32([4, 5, 6])
PRODUCT = "y: f32[3] = [4, 10, 18]"
FILLED = ["--size=N=3", "--in=x=2", "--in=w=3"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, text=PAIR, status=0, **options):
    """What the command prints, or with `status` its message."""
    Path("k.loom").write_text(text)
    done = command.warploom("run", "k.loom", "--target=interpreter", *words, status=status, **options)
    return done.stderr if status else done.stdout


def copy(type, shape="[N]"):
    return f"kernel copy(x: {type}{shape}) -> (y: f64[N]) {{ y[i] = x{'[i]' * bool(shape)} }}"


def test_the_two_kinds_of_f8_are_told_apart():
    np.save("e4.npy", X.astype(ml_dtypes.float8_e4m3fn))
    np.save("e5.npy", X.astype(ml_dtypes.float8_e5m2))
    assert "cannot be read as f8e5m2" in run("--in=x=e4.npy", text=copy("f8e5m2"), status=1)
    assert "[1, 2, 3]" in run("--in=x=e5.npy", text=copy("f8e4m3"))


def test_any_byte_but_zero_is_true():
    np.save("x.npy", np.uint8([0, 255, 2]).view(bool))
    for type in ("bool", "f32"):
        assert "[0, 1, 1]" in run("--in=x=x.npy", text=copy(type))


@pytest.mark.parametrize(
    ("type", "fits", "largest", "too_large"),
    [
        ("f8e4m3", 460, "448", 470),
        ("f8e5m2", 60000, "57344", 62000),
        ("f16", 65519, "65504", 65520),
        ("bf16", 3.39e38, "3.38953e+38", 3.4e38),
        ("f32", 3.4028235e38, "3.40282e+38", 1e39),
    ],
)
def test_a_value_past_a_floats_range_is_an_error(type, fits, largest, too_large):
    np.save("fits.npy", [-fits])
    np.save("large.npy", [1, -too_large])
    assert f"[-{largest}]" in run("--in=x=fits.npy", text=copy(type))
    assert f"not a value of type {type}" in run("--in=x=large.npy", text=copy(type), status=1)
    for shape in ("[N]", ""):
        assert f"[{largest}]" in run(f"--in=x={fits}", "--size=N=1", text=copy(type, shape))
        assert "cannot hold" in run(f"--in=x={too_large}", text=copy(type, shape), status=1)
    kernel = warploom.kernel(copy(type, ""), target="interpreter", sizes={"N": 1})
    assert f"{kernel(fits)[0]:g}" == largest
    with pytest.raises(warploom.Error, match="cannot hold"):
        kernel(too_large)


def test_infinities_and_other_edges_of_numbers():
    def given(value, type, status=0):
        return run(f"--in=x={value}", "--size=N=1", text=copy(type), status=status)

    assert all("[-inf]" in given("-inf", type) for type in ("f8e5m2", "f16", "f32"))
    assert "cannot hold inf" in given("inf", "f8e4m3", 1)
    assert "[nan]" in given("nan", "f8e4m3")
    assert "[-0]" in given("-0", "f32")
    assert "[1]" in given("True", "bool")
    assert "out of the range" in given("1e999", "f64", 1)
    assert "cannot hold" in given("9007199254740993.0", "i64", 1)


def test_beside_a_file_nothing_is_made_up_unless_asked_for():
    save_file({"x": X, "other": W}, "shard.safetensors")
    np.save("x.npy", X)
    for source in ("shard.safetensors", "x=x.npy"):
        assert "nothing gives 'w'" in run("--in", source, status=1)
        assert run("--in", source, "--in=w=random").startswith("y: f32[3]")
    scalars = "kernel f(x: f32[N], a: f32, n: i32) -> (y: f32[N]) { y[i] = a * x[i] + n }"
    assert "nothing gives 'a', 'n'" in run("--in=x=x.npy", text=scalars, status=1)
    assert "[7, 9, 11]" in run("--in=x=x.npy", "--in=a=2", "--size=n=5", text=scalars)
    assert run("--in=x=2").startswith("y: f32[128]")


@pytest.mark.parametrize(
    ("types", "result"), [(("f4", "f4"), "f32"), (("u1", "i2"), "i64"), (("f2", "f4"), "f32"), (("i4", "f2"), "f64")]
)
def test_an_einsum_does_not_round_its_files_unless_asked_to(types, result):
    np.savez("x.npz", x0=np.array([255], types[0]), x1=np.array([257], types[1]))
    words = ["run", "-e", "i,i->i", "--target=interpreter", "--in=x.npz"]
    assert command.warploom(*words).stdout == f"y: {result}[1] = [65535]\n"
    assert command.warploom(*words, "--dtype=bf16").stdout == "y: bf16[1] = [65280]\n"


def test_strides_may_not_lose_elements_of_a_file():
    np.savez("a.npz", x=X, w=np.float32([2, 2, 2]))
    assert "[2, 4, 6]" in run("--in=a.npz", "--strides=w=0")
    assert "in one place" in run("--in=a.npz", "--strides=x=0", status=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_by_name_by_key_and_whole(save):
    os.mkdir("run.npz:1")
    path = "run.npz:1/a.npz"
    save(path, x=X.astype(">f8"), w=W, objects=np.array([{}]), **{"layer/0:w": 2 * W})
    assert PRODUCT in run("--in", path)
    assert "[8, 20, 36]" in run(f"--in=x={path}", f"--in=w={path}:layer/0:w")
    assert "one of: layer/0:w, objects, w, x" in run(f"--in=x={path}:q", status=1)
    assert "pickled" in run(f"--in=x={path}:objects", status=1)


def test_a_bad_npz_file_gets_its_cause():
    def cause(contents):
        Path("a.npz").write_bytes(contents)
        return run("--in=a.npz", status=1)

    def zipped(name, method):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", method) as archive:
            archive.writestr(name, "data")
        return file.getvalue()

    np.savez("a.npz", x=X, w=W)
    whole = Path("a.npz").read_bytes()
    assert "cut off" in cause(whole[:-30])
    assert "not a .npz file" in cause(b"")
    assert "checksum" in cause(whole.replace(X.tobytes(), W.tobytes()))
    assert "not with deflate" in cause(zipped("x.npy", zipfile.ZIP_BZIP2))
    assert "no .npy arrays" in cause(zipped("data.pkl", zipfile.ZIP_STORED))


def test_a_sharded_model_needs_only_the_shards_that_are_asked_for():
    def index(**shards):
        text = json.dumps({"metadata": {"total_size": 24}, "weight_map": shards})
        Path("m/model.safetensors.index.json").write_text(text, encoding="utf-8-sig")
        return "m/model.safetensors.index.json"

    os.mkdir("m")
    save_file({"x": X}, "m/1.safetensors")
    save_file({"w": W}, "m/2.safetensors")
    path = index(x="1.safetensors", w="2.safetensors", head="absent.safetensors")
    assert PRODUCT in run("--in", path)
    assert "[16, 25, 36]" in run(f"--in=x={path}:w", f"--in=w={path}")
    assert "absent.safetensors: No such file" in run(f"--in=x={path}:head", status=1)
    assert "would lose" in run("--in", path, "--out=y=m/2.safetensors", status=2)
    assert 'no tensor "w"' in run("--in", index(x="1.safetensors", w="1.safetensors"), status=1)
    assert "not inside its folder" in run("--in", index(x="../1.safetensors"), status=1)


def test_only_the_tensors_that_are_asked_for_are_read():
    huge = 3 << 30
    header = {
        "huge": {"dtype": "U8", "shape": [huge], "data_offsets": [0, huge]},
        "novel": {"dtype": "F4", "shape": [2], "data_offsets": [huge, huge + 1]},
        "x": {"dtype": "F32", "shape": [3], "data_offsets": [huge + 1, huge + 13]},
    }
    text = json.dumps(header).encode()
    with open("m.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(huge + 1, os.SEEK_CUR)  # A hole, which takes no room on the disk.
        file.write(X.tobytes())
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))}
    assert "[2, 4, 6]" in run("--in=m.safetensors", "--in=w=2", **limit)
    assert "not supported" in run("--in=x=m.safetensors:novel", status=1)
    os.remove("m.safetensors")


@pytest.mark.parametrize("alias", ["./o.{}", "folder/../o.{}", "link.{}", "here/o.{}", "{cwd}/o.{}"])
def test_two_names_for_one_output(alias):
    os.mkdir("folder")
    os.symlink(".", "here")
    for extension in ("safetensors", "npy"):
        os.symlink(f"o.{extension}", f"link.{extension}")
    run(*FILLED, "--out=y=o.safetensors", "--out=z=" + alias.format("safetensors", cwd=os.getcwd()))
    assert {name: array[0] for name, array in load_file("o.safetensors").items()} == {"y": 6, "z": 5}
    assert os.path.islink("link.safetensors")
    assert "twice" in run("--out=y=o.npy", "--out=z=" + alias.format("npy", cwd=os.getcwd()), status=2)


def test_an_output_that_cannot_be_saved_is_refused_before_any_is():
    for name in ("o.csv", "o.npz", "o.pt"):
        assert "writes .npy and .safetensors" in run("--out=y=a.npy", f"--out=z={name}", status=2)
    assert "No such file" in run("--out=y=a.npy", "--out=z=nowhere/z.npy", status=1)
    assert os.listdir() == ["k.loom"]


def test_an_input_is_replaced_only_if_nothing_in_it_is_lost():
    step = "kernel step(inout x: f32[N], w: f32[N]) { x[i] += w[i] }"
    save_file({"x": X, "w": W}, "model.safetensors")
    assert 'lose its tensor "w"' in run("--in=model.safetensors", "--out=./model.safetensors", text=step, status=2)
    save_file({"x": X}, "state.safetensors")
    run("--in=state.safetensors", "--in=w=1", "--out=state.safetensors", text=step)
    assert load_file("state.safetensors")["x"].tolist() == [2, 3, 4]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755], ids=oct)
def test_a_replaced_file_keeps_its_mode(mode):
    Path("y.npy").touch()
    os.chmod("y.npy", mode)
    run(*FILLED, "--out=y=y.npy")
    assert (stat.S_IMODE(os.stat("y.npy").st_mode), np.load("y.npy").tolist()) == (mode, [6] * 3)


def test_standard_output_is_added_to_and_a_users_header_is_kept():
    Path("k.loom").write_text(PAIR)
    words = ["compile", "k.loom", "--target=cpu"]
    Path("log").write_text("so far\n")
    with open("log", "a") as log:
        subprocess.run([command.COMMAND, *words, "--emit=ir", "-o", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text().startswith("so far\nir loops")
    for _ in range(2):
        command.warploom(*words, "-o", "k.cpp")
    Path("k.h").write_text("mine")
    assert "in the way" in command.warploom(*words, "-o", "k.cpp", status=1).stderr
    assert Path("k.h").read_text() == "mine"


def interrupt(words, number, *patterns, **environment):
    """Sends the signal as soon as a file matches one of `patterns`."""
    process = subprocess.Popen(
        [command.COMMAND, "run", "k.loom", *words],
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    while not any(list(Path().glob(pattern)) for pattern in patterns):
        assert process.poll() is None
        time.sleep(0.0005)
    process.send_signal(number)
    assert process.wait() == -number


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_nothing_behind(number):
    Path("k.loom").write_text("kernel k() -> (y: u8[N]) { y[0] = 1 }")
    # The second output is a pipe that nobody reads, so the command cannot end before the signal.
    os.mkfifo("pipe")
    interrupt(["--target=cpu", f"--size=N={1 << 27}", "--out=y=y.npy", "--out=y=pipe"], number, ".*.partial", "y.npy")
    if os.path.exists("y.npy"):
        assert np.load("y.npy").size == 1 << 27
        os.remove("y.npy")
    assert sorted(os.listdir()) == ["k.loom", "pipe"]

    os.mkdir("tmp")
    Path("compiler").write_text("#!/bin/sh\ntouch started\nwhile kill -0 $PPID 2>/dev/null; do sleep 0.05; done\n")
    os.chmod("compiler", 0o755)
    interrupt(["--target=cpu"], number, "started", WARPLOOM_CXX="./compiler", TMPDIR="tmp")
    assert os.listdir("tmp") == []
