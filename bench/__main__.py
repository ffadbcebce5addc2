"""Times warploom beside its peers, and checks every result against float64.

The work runs in a child process. If a contender crashes or hangs it, that is recorded and a new child goes on.
"""

import argparse
import multiprocessing
import re
import sys
import time
from argparse import Namespace
from multiprocessing.connection import Connection
from pathlib import Path

from bench import console
from bench.results import DEFAULT, Progress, Report, Result, Timing

SLOW = 12  # times the patience, for loading libraries, compiling and tuning


def settings(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split(","))


def shape(text: str) -> tuple[int, int, int, str]:
    match = re.fullmatch(r"(\d+)x(\d+)x(\d+):?([nt][nt])?", text)
    if not match:
        raise ValueError(text)
    return int(match[1]), int(match[2]), int(match[3]), match[4] or "nt"


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no such file: {text}")
    return Path(text)


def parse_options() -> Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument_group("workloads").add_argument
    add(
        "groups",
        nargs="*",
        help="dense skinny ragged types fused einsum memory conv attention chains loops gradients serving complex, all",
    )
    add("--shapes", type=existing_file, action="append", default=[], metavar="FILE", help="a JSON file of `cases`")
    add("--matmul", type=shape, action="append", default=[], metavar="MxNxK[:nt]", help="one bf16 product")
    add("--random", type=int, default=0, metavar="N", help="N random bf16 products")
    add("--seed", type=int, default=0, help="of the random shapes and of all inputs")
    add("--only", action="append", default=[], metavar="PATTERN", help="keep those whose `group name` holds this glob")
    add = parser.add_argument_group("contenders").add_argument
    add("--set", type=settings, action="append", default=[], metavar="K=V,...", help="also time this variant")
    add("--sweep", type=int, default=0, metavar="N", help="also time the first N tuning candidates (of each --set)")
    add("--tuned", action="store_true", help="also tune each kernel, and time the winner")
    add("--compiled", action="store_true", help="also time torch.compile with max-autotune (2 to 40 s a workload)")
    add("--no-inductor", action="store_true", help="leave out torch.compile's default mode, a peer in some groups")
    add("--target", default="auto")
    add = parser.add_argument_group("the run").add_argument
    add("--quick", dest="rounds", action="store_const", const=3, default=21, help="3 rounds in place of 21")
    add("--json", type=Path, metavar="FILE", help="rewritten after each workload")
    add("--decisions", action="store_true", help="print what the cost model chose")
    add("--patience", type=float, default=20, metavar="S", help="seconds after which a kernel counts as hung")
    add("--dry-run", action="store_true", help="tiny sizes on the CPU; a GPU --target is emulated")
    return parser.parse_args()


def child(options: Namespace, progress: Progress, pipe: Connection) -> None:
    from bench import measure  # Only the child pays for importing PyTorch.

    measure.main(options, progress, pipe)


class Supervisor:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.variants = [console.settings_text(variant) for variant in options.set]
        self.report = Report()
        self.progress = Progress()

    def record(self, result: Result) -> None:
        self.report.results.append(result)
        self.progress.finished += 1
        self.progress.crashed = {}
        print(*console.result_lines(result, self.variants, self.options.decisions), sep="\n", flush=True)
        if self.options.json:
            self.report.save(self.options.json)

    def run_child(self) -> bool:
        """Whether the child got through all that was left."""
        reader, writer = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.Process(target=child, args=(self.options, self.progress, writer))
        process.start()
        writer.close()
        started, workload, contender, slow, cause = False, None, "", True, "it hung"
        try:
            while reader.poll(self.options.patience * (SLOW if slow else 1)):
                kind, value = reader.recv()
                if kind == "done":
                    return True
                if kind == "machine":
                    started, self.report.machine = True, value
                elif kind == "workload":
                    workload, contender, slow = value, "", True
                elif kind == "contender":
                    contender, slow = value
                else:
                    workload = None
                    self.record(value)
        except EOFError:
            cause = "it crashed"
        finally:
            process.kill()
            process.join()
        if not started:
            sys.exit(2)  # The child has said why.
        self.blame(workload, contender, cause)
        return False

    def blame(self, workload: Result | None, contender: str, cause: str) -> None:
        """Narrows what the next child does, so that every restart makes progress."""
        if workload and contender:
            self.progress.crashed[contender] = cause
        elif workload:
            workload.timings[DEFAULT] = Timing(failure=cause)
            self.record(workload)
        elif self.progress.compile_ahead:
            print(f"compiling ahead failed: {cause}. Going on one kernel at a time.", flush=True)
        else:
            sys.exit(f"the benchmark cannot go on: {cause} between workloads")
        self.progress.compile_ahead = False


def main() -> int:
    options = parse_options()
    start = time.perf_counter()
    supervisor = Supervisor(options)
    while not supervisor.run_child():
        pass
    print("", *console.summary_lines(supervisor.report, supervisor.variants), sep="\n")
    print(f"{time.perf_counter() - start:.0f} s in all")
    return int(any(result.failed() for result in supervisor.report.results))


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # Safe: this process has no threads and never touches the GPU.
    sys.exit(main())
