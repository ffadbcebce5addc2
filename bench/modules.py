"""Checks and times PyTorch modules from files, such as KernelBench's, beside eager mode and torch.compile.

Each file defines `Model`, `get_init_inputs` and `get_inputs`. Its batch is halved until the inputs fit `--elements`.
"""

import argparse
import runpy
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.pool import (
    BACKENDS,
    Facts,
    Prepared,
    add_model_options,
    is_right,
    relative_error,
    report_facts,
    run_cases,
    speedup,
)


def _first(result: Any) -> torch.Tensor:
    found: torch.Tensor = result[0] if isinstance(result, tuple | list) else result
    return found


def _shrink_batch(scope: dict[str, Any], elements: int) -> None:
    whole = scope.get("batch_size", 1)
    with torch.device("meta"):
        while scope.get("batch_size", 1) > 1:
            if sum(x.numel() for x in scope["get_inputs"]() if torch.is_tensor(x)) <= elements:
                break
            scope["batch_size"] //= 2
        try:
            if scope.get("batch_size", 1) != whole:
                scope["Model"](*scope["get_init_inputs"]())(*scope["get_inputs"]())
        except RuntimeError:  # Another extent has to equal the batch.
            scope["batch_size"] = whole


def _load(path: Path, options: argparse.Namespace) -> tuple[Callable[[], torch.nn.Module], list[Any]]:
    """The first makes equal models. A copy would not do, since a closure in it still refers to the original."""
    scope = runpy.run_path(str(path))["get_inputs"].__globals__
    _shrink_batch(scope, options.elements)

    def make() -> torch.nn.Module:
        torch.manual_seed(1)
        with torch.device(options.device):
            model: torch.nn.Module = scope["Model"](*scope["get_init_inputs"]())
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0.0
        # Such files start scales at 1 and biases at 0, which would hide a kernel that ignored them.
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter) / 8)
        return model.to(getattr(torch, options.dtype))

    with torch.device(options.device):
        return make, scope["get_inputs"]()


def _prepare(path: Path, options: argparse.Namespace) -> Prepared:
    torch.set_grad_enabled(False)
    (make, inputs), dtype = _load(path, options), getattr(torch, options.dtype)

    def cast(values: Sequence[Any], to: torch.dtype) -> list[Any]:
        return [x.to(to) if torch.is_tensor(x) and x.is_floating_point() else x for x in values]

    inputs = cast(inputs, dtype)
    expected = _first(make().float()(*cast(inputs, torch.float32)))
    case = Prepared({}, {"error": {}, "first_s": {}}, replays=not options.no_replay)
    for name in ("eager", "warploom", *options.peers):
        module: Any = make()
        backend, start = BACKENDS[name], time.time()
        case.contenders[name] = partial(module if backend is None else torch.compile(module, **backend), *inputs)
        case.facts["error"][name] = relative_error(_first(case.contenders[name]()), expected)
        case.facts["first_s"][name] = round(time.time() - start, 1)
    case.facts |= report_facts()
    return case


def summarise(rows: Sequence[Facts]) -> bool:
    """Prints each case, and then each folder. Returns whether all were right."""
    folders: dict[str, list[Facts]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: str(row["name"])):
        if "failed" in row or not is_right(row["error"]):
            print(f"{row['name'][:60]:60} {'FAILED ' + row['failed'][:150] if 'failed' in row else 'WRONG'}")
            continue
        folders[row["name"].partition("/")[0]].append(row)
        print(f"{row['name'][:60]:60} {speedup(row):5.2f}x {row['us']['warploom']:8.0f} us", *row["left"])
    for folder, own in folders.items():
        ratios = [speedup(row) for row in own]
        print(
            f"{folder}: {len(own)} timed, geometric mean {statistics.geometric_mean(ratios):.2f}x,",
            f"worst {min(ratios):.2f}x, {sum(ratio < 0.9 for ratio in ratios)} below 0.9x,",
            f"{sum(row['kernels'] > 0 and not row['left'] for row in own)} with nothing left to PyTorch",
        )
    return sum(map(len, folders.values())) == len(rows)


def cases_of(options: argparse.Namespace) -> dict[str, Any]:
    files = [file for path in options.paths for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
    return {f"{file.parent.name}/{file.stem}": partial(_prepare, file, options) for file in files}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="files, or folders of them")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--elements", type=int, default=2**27)
    parser.add_argument("--no-replay", action="store_true", help="for models that a CUDA graph cannot capture")
    add_model_options(parser)
    options = parser.parse_args()
    return int(not summarise(run_cases(cases_of(options), options)))


if __name__ == "__main__":
    sys.exit(main())
