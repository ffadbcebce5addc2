"""Arrays of more than 2^31 elements. Each test needs about 14 GB on the device."""

import pytest

torch = pytest.importorskip("torch")


def whole_numbers(path, *shape):
    return torch.empty(shape, dtype=torch.bfloat16, device=path.device).random_(-2, 3)


@pytest.fixture(autouse=True)
def enough_memory(path):
    if path.hardware and torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GB of free device memory")
    yield
    torch.cuda.empty_cache()


def test_a_map(path):
    kernel = path.kernel("""kernel centre(x: bf16[B, C, H, W], mean: bf16[C]) -> (y: bf16[B, C, H, W]) {
      y[b, c, h, w] = x[b, c, h, w] - mean[c]
    }""")
    x = whole_numbers(path, *((4096, 64, 112, 112) if path.hardware else (4, 64, 8, 8)))
    mean = torch.arange(64, device=path.device).bfloat16()
    y = kernel(x, mean)
    assert all(torch.equal(ys, xs - mean[:, None, None]) for xs, ys in zip(x.split(128), y.split(128), strict=True))


@pytest.mark.parametrize("large", ["operand", "misaligned operand", "result"])
def test_a_product(path, large):
    kernel = path.kernel("""kernel product(a: bf16[M, K], b: bf16[N, K]) -> (c: bf16[M, N]) {
      c[m, n] = sum(a[m, k] * b[n, k] for k)
    }""")
    m, wide = (270_001, 8200) if path.hardware else (70, 136)
    n, k = {"operand": (64, wide), "misaligned operand": (64, wide + 1), "result": (wide, 64)}[large]
    a, b = whole_numbers(path, m, k), whole_numbers(path, n, k)
    c = kernel(a, b)
    for rows, result in zip(a.split(16384), c.split(16384), strict=True):
        assert torch.equal(result, (rows.float() @ b.float().T).bfloat16())
