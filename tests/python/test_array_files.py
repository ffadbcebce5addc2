"""The command reads .npy and .safetensors files as people save them, or says why it cannot."""

import io
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.support.command import warploom

VALUES = np.arange(24).reshape(2, 3, 4)


@pytest.fixture
def through(tmp_path):
    """Copies the bytes of a file through a kernel, and returns the array saved, or with `status` the message."""

    def run(contents, rank=3, type="f32", suffix=".npy", status=0):
        shape, index = ", ".join("ABC"[:rank]), ", ".join("abc"[:rank])
        kernel, source, result = (tmp_path / name for name in ("my copy.loom", f"größe 1{suffix}", "the result.npy"))
        kernel.write_text(f"kernel copy(x: {type}[{shape}]) -> (y: {type}[{shape}]) {{ y[{index}] = x[{index}] }}")
        source.write_bytes(contents)
        done = warploom("run", kernel, "--target=interpreter", f"--in=x={source}", f"--out=y={result}", status=status)
        assert result.exists() == (status == 0)
        return done.stderr if status else np.load(result)

    return run


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(array), version)
    return file.getvalue()


def saved_with(save, *args):
    file = io.BytesIO()
    save(file, *args)
    return file.getvalue()


@pytest.mark.parametrize(
    "dtype", ["<f2", ">f2", ">f4", "<f8", ">f8", "i1", ">i2", "<i4", ">i8", "u1", "<u2", ">u4", ">u8"]
)
@pytest.mark.parametrize(("order", "version"), [("C", (1, 0)), ("F", (2, 0)), ("F", (3, 0))])
def test_every_type_byte_order_layout_and_version_reads_alike(through, dtype, order, version):
    values = VALUES if "u" in dtype else VALUES - 9
    np.testing.assert_array_equal(through(npy(values.astype(dtype, order=order), version)), values)


@pytest.mark.parametrize(
    "array", [np.float32(2.5), np.zeros((0,)), np.zeros((2, 0, 3)), np.ones((1, 1), bool)], ids=repr
)
def test_zero_dimensional_and_empty_arrays(through, array):
    np.testing.assert_array_equal(through(npy(array), array.ndim), np.float32(array), strict=True)


@pytest.mark.parametrize(
    ("type", "saved_as"),
    {"f64": "f8", "f16": "f2", "bf16": "f4", "f8e5m2": "f4", "i64": "i8", "i8": "i1", "u8": "u1", "bool": "?"}.items(),
)
def test_results_keep_their_type_where_numpy_has_it(through, type, saved_as):
    np.testing.assert_array_equal(through(npy([0.0, 1.0]), 1, type), np.array([0, 1], saved_as), strict=True)


def test_floats_are_rounded_once_and_large_integers_are_exact(through):
    assert through(npy([1 + 2**-8 + 2**-40]), 1, "bf16")[0] == 1 + 2**-7
    assert through(npy([2**62 + 1]), 1, "i64")[0] == 2**62 + 1


@pytest.mark.parametrize(
    ("type", "dtype"), [("bf16", "bfloat16"), ("f8e4m3", "float8_e4m3fn"), ("f8e5m2", "float8_e5m2")]
)
def test_the_types_of_ml_dtypes(through, type, dtype):
    assert through(npy(np.array([1.5, -3], getattr(ml_dtypes, dtype))), 1, type).tolist() == [1.5, -3]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is empty"),
        (b"1,2,3\n", "not a .npy file"),
        (npy(VALUES)[:4], "cut off"),
        (npy(VALUES)[:40], "cut off"),
        (npy(VALUES)[:-3], "cut off, 3 bytes short"),
        (npy(VALUES) * 2, "one array a file"),
        (npy(VALUES).replace(b"\x01\x00", b"\x09\x00", 1), "version 9"),
        (npy(VALUES).replace(b"shape", b"shapf"), "header is damaged"),
        (
            npy(VALUES).replace(b"(2, 3, 4), }" + b" " * 36, b"(2, 3000000000000000000, 4000000000000000000), }"),
            "too large",
        ),
        (npy(np.array([{}], object)), "pickled"),
        (pickle.dumps(VALUES), "pickle"),
        (saved_with(np.savez, VALUES), ".npz"),
        (npy(VALUES + 1j), "complex"),
        (npy(["text"]), "not a supported kind of number"),
        (npy(np.zeros(2, [("a", "f4")])), "named fields"),
        (npy(VALUES.astype(ml_dtypes.bfloat16)), "raw 2-byte records"),
        (npy(VALUES[0]), "must be i8[A, B, C], but it is i8[3, 4]"),
        (npy(VALUES + 0.5), "holds 0.5, which is not a value of type i8"),
        (npy(VALUES + 120), "holds 128, which is not a value of type i8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_gets_its_cause(through, contents, cause):
    assert cause in through(contents, type="i8", status=1)


def test_safetensors_by_name_by_key_and_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.loom").write_text(
        "kernel k(x: f32[N], w: f32[N]) -> (y: bf16[N], z: i64[N]) { y[i] = x[i] * w[i]; z[i] = i }"
    )
    tensors = {"x": np.float16([1, 2, 3]), "w": np.array([4, 5, 6], ml_dtypes.bfloat16), "layer.0:w": np.int16([2] * 3)}
    safetensors.numpy.save_file(tensors, "in.safetensors", {"format": "np"})
    run = ["run", "k.loom", "--target=interpreter"]

    warploom(*run, "--in", "in.safetensors", "--out", "out.safetensors")
    saved = safetensors.numpy.load_file("out.safetensors")
    assert (saved["y"].dtype, saved["y"].tolist(), saved["z"].tolist()) == (ml_dtypes.bfloat16, [4, 10, 18], [0, 1, 2])
    assert "[2, 4, 6]" in warploom(*run, "--in=x=in.safetensors", "--in=w=in.safetensors:layer.0:w").stdout
    assert "one of: layer.0:w, w, x" in warploom(*run, "--in=x=in.safetensors:q", status=1).stderr


def with_header(header, data=b"\0" * 4):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


ENTRY = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (npy(VALUES), "not a .safetensors file"),
        (with_header({"x": ENTRY})[:20], "cut off, inside its header"),
        (with_header({"x": ENTRY}, b"\0"), "cut off, inside tensor"),
        (with_header({"x": ENTRY | {"shape": [2]}}), "do not match its shape"),
        (with_header({"x": ENTRY | {"data_offsets": [-4, 0]}}), "bad extent or offset"),
        (with_header({"x": ENTRY | {"dtype": "C64"}}), "not supported"),
        (with_header({"x": 3}), "header is damaged"),
        (with_header(b'{"x":' + b"[" * 100_000), "nested deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_safetensors_file_gets_its_cause(through, contents, cause):
    assert cause in through(contents, 1, suffix=".safetensors", status=1)


def test_a_safetensors_file_of_very_many_tensors(through):
    header = {f'layer[{n}\\",': ENTRY for n in range(30_000)} | {"x": ENTRY}
    assert through(with_header(header, np.float32(3).tobytes()), 1, suffix=".safetensors").tolist() == [3]
