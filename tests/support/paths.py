"""The ways to run a kernel, and a call that treats them all alike."""

import contextlib
import dataclasses
from dataclasses import dataclass, field

import warploom


@dataclass(frozen=True)
class Path:
    """A target with its settings. A GPU target is emulated unless `hardware` is set."""

    target: str
    settings: dict = field(default_factory=dict)
    hardware: bool = False
    rehearsal: bool = False  # emulated, but with arrays that take the same route as on hardware

    def __str__(self):
        return "-".join([self.target, *map(str, self.settings.values())])

    @property
    def is_gpu(self):
        return self.target not in ("cpu", "interpreter")

    @property
    def options(self):
        return {"target": self.target, "emulate": self.is_gpu and not self.hardware, "set": self.settings}

    @property
    def device(self):
        """As PyTorch names it."""
        return "cuda" if self.hardware else "cpu"

    def with_settings(self, **settings):
        return dataclasses.replace(self, settings=self.settings | settings)

    def kernel(self, text, name=None):
        return warploom.kernel(text, name, **self.options)

    def call(self, function, *args, out=None, **keywords):
        """NumPy arrays in and out. On hardware each view keeps its strides, alignment and surroundings."""
        if not (self.hardware or self.rehearsal):
            return function(*args, out=out, **keywords)
        from tests.support.mirror import call_on_device

        return call_on_device(self.device, function, args, out, keywords)


@contextlib.contextmanager
def multiprocessors(count):
    """An emulated GPU so small that a few tiles make several waves."""
    warploom.emulator.configure(multiprocessors=count)
    try:
        yield
    finally:
        warploom.emulator.configure()


INTERPRETER = Path("interpreter")
CPU = Path("cpu")
SM_80 = Path("sm_80")
SM_90 = Path("sm_90")
GFX942 = Path("gfx942")
WMMA = Path("sm_80", {"mma": "wmma"})

NVIDIA_TARGETS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
AMD_TARGETS = [
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1100",
    "gfx1101",
    "gfx1102",
    "gfx1150",
    "gfx1151",
    "gfx1200",
    "gfx1201",
]
