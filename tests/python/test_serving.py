"""Paged caches, narrow weights and experts: no cliffs, no stray access, and the same bits whatever the batch."""

import re
import runpy

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support import assert_matches_interpreter
from tests.support.compare import random_inputs
from tests.support.paths import CPU, GFX942, SM_80, SM_90, multiprocessors
from tests.support.serving import BENCHMARKS, CASES, check_case, inputs_for

PLANNED = SM_90.with_settings(sweep="on")


@pytest.mark.parametrize("path", [SM_90, SM_80], ids=str)
def test_no_kernel_is_warned_of_or_repacked(path):
    explained = {name: path.kernel(case.text).explain(sizes=case.large) for name, case in CASES.items()}
    # Beside weights that are computed, the few rows of tokens may be repacked.
    assert [name for name, text in explained.items() if re.search(r"\nWarnings|_pack(?!_token)\w*_kernel", text)] == []


@pytest.mark.parametrize("file", BENCHMARKS, ids=lambda file: file.stem)
def test_a_benchmark_keeps_to_its_launches(file):
    [limit] = re.findall(r"^# limits: (\d+) launch", file.read_text(), re.MULTILINE)
    case = CASES[file.stem]
    assert SM_90.kernel(case.text).ir("tiles", sizes=case.large).count(" launch ") <= int(limit)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_is_right(name, long):
    for path in [SM_90, SM_80, GFX942] if long else [SM_90, [SM_80, GFX942][len(name) % 2]]:
        with multiprocessors(3):
            check_case(name, path.with_settings(sweep="on"))


@pytest.mark.parametrize(
    "name",
    [
        "gptq",
        "awq",
        "nibbles_in_bytes",
        "bytes_by_group",
        "two_bits",
        "narrow_cache",
        "named_weights",
        "chosen_nibbles",
    ],
)
def test_narrow_values_are_widened_in_pairs(name):
    case = CASES[name]
    assert re.search(r"@widen_(fields|bytes)", SM_90.kernel(case.text).ir("threads", sizes=case.large))


WAYS = [{"mma": "wgmma"}, {"mma": "mma_sync", "warps": "1x4", "split_k": "2"}]


@pytest.mark.parametrize("settings", WAYS, ids=lambda settings: settings["mma"])
def test_pages_are_read_only_where_a_sequence_has_them(settings):
    case, path = CASES["paged"], PLANNED.with_settings(**settings)
    kernel = path.kernel(case.text)
    inputs = inputs_for(kernel, case.small)
    inputs["length"][0], inputs["table"][0] = 0, [-1, 2**31 - 1, -(2**31), 15, 99]
    assert_matches_interpreter(case.text, path, inputs, **case.small)
    for page in (-1, 15, 2**31 - 1):
        inputs["table"][1, 0] = page
        with pytest.raises(warploom.Error, match=r"\[table\[b, j // 16\], .* is out of bounds"):
            kernel(*inputs.values())


def test_a_length_beyond_the_table_is_refused():
    case = CASES["paged"]
    kernel = PLANNED.kernel(case.text)
    inputs = inputs_for(kernel, case.small)
    inputs["table"][:], inputs["length"][2] = 0, 81
    with pytest.raises(warploom.Error, match=r"p\[b, h, j\] is out of bounds"):
        kernel(*inputs.values())


def test_a_page_number_too_large_for_32_bits_is_refused():
    case = CASES["narrow_pages"]
    kernel = PLANNED.kernel(case.text)
    inputs = inputs_for(kernel, case.small)
    inputs["table"][0, 0] += 2**32
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(*inputs.values())


@pytest.mark.parametrize("starts", [[0, 0, 80, 80], [0, 0, 0, 0], [9, 70, 30, 50], [60, 20, 20, 10]], ids=str)
def test_experts_may_be_empty_take_everything_or_leave_rows_out(starts):
    case = CASES["experts"]
    inputs = inputs_for(SM_90.kernel(case.text), case.small) | {"starts": np.int32(starts)}
    assert_matches_interpreter(case.text, SM_90, inputs, **case.small)


LAYER = """
kernel layer(x: bf16[B, K], w: bf16[N, K]) -> (y: f32[B, N], total: f32[B]) {
  let scale[b] = rsqrt(sum(x[b, k] ** 2 for k) / K)
  y[b, n] = sum(x[b, k] * w[n, k] for k) * scale[b]
  total[b] = sum(exp(y[b, n] / 50) for n)
}"""


@pytest.mark.parametrize("depth", [2048, 1001])
@pytest.mark.parametrize("path", [SM_90, CPU], ids=str)
def test_a_row_has_the_same_bits_in_any_batch(path, depth):
    kernel = path.with_settings(batch="B").kernel(LAYER)
    x, w = random_inputs(kernel, {"B": 70, "K": depth, "N": 40}).values()
    whole = kernel(x, w)
    for rows in (slice(69, 70), slice(3, 19)):
        for part, result in zip(kernel(x[rows].copy(), w), whole, strict=True):
            assert part.tobytes() == result[rows].tobytes()


def test_the_batch_decides_nothing_about_decoding():
    case = CASES["paged"]
    kernel = SM_90.with_settings(batch="B").kernel(case.text)
    assert len({kernel.source(sizes=case.large | {"B": batch}) for batch in (1, 7, 64, 4096)}) == 1
    with pytest.raises(warploom.Error, match="batch=H cannot hold: it must name a size that is not compiled in"):
        SM_90.with_settings(batch="H").kernel(case.text).source(sizes=case.large)


def test_the_example_continues_a_prompt_as_transformers_does(long):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=200, num_hidden_layers=2, initializer_range=0.3, **sizes)
    model = transformers.LlamaForCausalLM(config)
    if long:
        model = type(model).from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    prompt = list(range(100, 111))
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False, eos_token_id=None)[0, 11:]
    generate = runpy.run_path(str(ROOT / "examples" / "llama" / "generate.py"))["generate"]
    assert list(generate(model, prompt, 24, "cpu")) == expected.tolist()


@pytest.mark.parametrize("narrow", ["i8", "f8e4m3"])
@pytest.mark.parametrize("settings", [{"mma": "wgmma"}, {"mma": "mma_sync", "swap": "off"}], ids=str)
def test_a_lane_reads_whole_words_of_bytes_that_lie_along_the_result(narrow, settings):
    text = f"""kernel f(x: f16[M, K], w: {narrow}[K, N], bias: f32[N]) -> (y: f32[M, N]) {{
      y[m, n] = sum(x[m, k] * f16(w[k, n]) for k) + bias[n]
    }}"""
    path = SM_90.with_settings(pack="needed", **settings)
    assert_matches_interpreter(text, path, exact=True, M=9, N=272, K=160)
    assert not re.search(
        r"w_raw\[\w+\] = w_tile", path.kernel(text).ir("threads", sizes={"M": 8, "N": 28672, "K": 8192})
    )
