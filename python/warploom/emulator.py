"""Options and memory counts of the emulator, which runs kernels made with `emulate=True`."""

from typing import NamedTuple

from warploom import _native

__all__ = ["LineCounts", "configure", "take_counts"]


class LineCounts(NamedTuple):
    """For one line of generated source. A request is one warp's execution of one load or store."""

    kernel: str
    line: int
    text: str
    shared_requests: int
    bank_conflicts: int
    global_requests: int
    global_transactions: int


def configure(*, seed: int | None = None, multiprocessors: int | None = None) -> None:
    """For the whole process. An option that is left out goes back to its first value.

    `seed` picks the order of blocks, warps and lanes; 0 keeps them in order. `multiprocessors` schedules for a device
    that small, so that small problems take several waves.
    """
    _native.configure_emulator(seed, multiprocessors)


def take_counts() -> list[LineCounts]:
    """What this thread's launches have counted since the last call."""
    return [LineCounts(*line) for line in _native.take_counts()]
