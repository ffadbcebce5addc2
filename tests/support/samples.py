"""Runs the code samples of a Markdown page, in order, in a scratch folder that holds `examples`.

    python    runs; a page's blocks share their variables
    loom      is parsed, if it holds whole kernels
    sh        its `warploom` commands run; set-up commands such as `make` and `pip` do not
    cpp       is built and run, if it includes warploom's header and has a `main`

A comment on the line before a block changes that:

    <!-- file: NAME -->      the block is also saved under that name
    <!-- needs a GPU -->     only tests/gpu runs it
    <!-- fails -->           it must end in an error
    <!-- not run: WHY -->
"""

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import warploom
from tests import ROOT
from tests.support.command import BUILD

PAGES = [*ROOT.glob("README.md"), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


@dataclass(frozen=True)
class Sample:
    language: str
    code: str
    note: str
    line: int


def samples_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Sample(match["language"], match["code"], match["note"] or "", text.count("\n", 0, match.start("code")))
        for match in BLOCK.finditer(text)
    ]


def run_command(command, **options):
    run = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert run.returncode == 0, f"{command}\n{run.stdout[-1000:]}{run.stderr[-1000:]}"


def run_sample(sample, variables):
    if sample.language == "python":
        script = Path(f"line_{sample.line}.py").resolve()  # A real file, since `warploom.jit` reads source.
        script.write_text(sample.code, encoding="utf-8")
        exec(compile(sample.code, script, "exec"), variables)
    elif sample.language == "loom":
        for name in re.findall(r"^kernel (\w+)", sample.code, re.M):
            warploom.kernel(sample.code, name, target="interpreter")
    elif sample.language in ("sh", "bash", "console"):
        environment = os.environ | {
            "PATH": os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])
        }
        for command in re.findall(r"^(?:\$ )?(?:build/)?(warploom .*)", sample.code.replace("\\\n", " "), re.M):
            run_command(["bash", "-o", "pipefail", "-c", command], env=environment)
    elif sample.language == "cpp" and "<warploom/warploom.h>" in sample.code and "main(" in sample.code:
        flags = [f"-I{ROOT / 'include'}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lwarploom"]
        if not (BUILD / "libwarploom.so").exists():
            pytest.skip("this build has no C++ library")
        run_command(["c++", "-std=c++20", "-o", "sample", "-xc++", "-", *flags], input=sample.code)
        run_command(["./sample"])


def run_page(page, folder, gpu):
    (folder / "examples").symlink_to(ROOT / "examples")
    variables = {"__name__": "__main__"}
    with contextlib.chdir(folder):
        for sample in samples_of(page):
            if sample.note.startswith("not run") or (sample.note == "needs a GPU" and not gpu):
                continue
            if sample.note.startswith("file: "):
                Path(sample.note.removeprefix("file: ")).write_text(sample.code, encoding="utf-8")
            print(f"{page.name}:{sample.line}")
            with (
                pytest.raises((warploom.Error, AssertionError)) if sample.note == "fails" else contextlib.nullcontext()
            ):
                run_sample(sample, variables)
