from __future__ import annotations

import functools
import html
import json
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from warploom import _native
from warploom._errors import Error, GenericKernelError, TracerError
from warploom._libraries import has_tracer, is_watched

Sizes = Mapping[str, int]
Settings = Mapping[str, str | int | bool]
Names = str | Sequence[str]
Stage = Literal["loops", "tiles", "threads"]


class Parameter(NamedTuple):
    name: str
    type: str
    rank: int
    passing: Literal["value", "in", "inout", "out"]


@dataclass(frozen=True)
class Options:
    target: str
    emulate: bool
    settings: dict[str, str]
    use_tuned: bool

    @staticmethod
    def of(target: str, emulate: bool, settings: Settings | None, use_tuned: bool = True) -> Options:
        return Options(target, emulate, _spelled(settings), use_tuned)


def _spelled(settings: Settings | None) -> dict[str, str]:
    if not isinstance(settings, Mapping | None):
        raise TypeError(f"set= takes a dictionary, such as {{'stages': 4}}, not {settings!r}")
    return {k: ("on" if v else "off") if isinstance(v, bool) else str(v) for k, v in (settings or {}).items()}


def _names(names: Names | None, role: str) -> tuple[str, ...]:
    """Empty stands for all."""
    if names is None:
        return ()
    listed = tuple(names.replace(",", " ").split() if isinstance(names, str) else names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{role}= takes one or more names, such as ['q', 'k'], not {names!r}")
    return listed


def _derive(how: Callable[..., Any], source: Kernel, args: tuple[Any, ...], part: int | None) -> _native.Program:
    made = how(source._program, *args)
    program: _native.Program = made if part is None else made[part]
    return program


def _show_progress(stage: str, done: int, total: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        bar = "#" * (24 * done // total)
        print(
            f"\r{stage:9} [{bar:24}] {done}/{total}", end="\n" * (done == total and stage == "timing"), file=sys.stderr
        )


class Page(str):
    """The text of a web page."""

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return f'<iframe sandbox srcdoc="{html.escape(self)}" style="width: 100%; height: 800px; border: 0"></iframe>'


class Kernel:
    """A kernel that compiles itself for the calls that it gets. Many threads may call it at once.

    The methods that describe a compilation take a call's arguments, or `sizes=` alone for dense arrays.
    """

    name: str
    parameters: tuple[Parameter, ...]
    """Results come last."""
    sizes: tuple[str, ...]

    def __init__(
        self, make: Callable[[], _native.Program], sizes: Sizes | None = None, made: _native.Program | None = None
    ) -> None:
        self._make = make
        self._program = made or make()
        self._sizes = dict(sizes) if sizes else None
        self.name, parameters, self.sizes = _native.signature(self._program)
        self.parameters = tuple(Parameter(*parameter) for parameter in parameters)
        self._outputs = tuple(p.name for passing in ("out", "inout") for p in self.parameters if p.passing == passing)
        self._derived: dict[tuple[Any, ...], tuple[Kernel, ...]] = {}
        self._recipe = json.dumps(_native.recipe(self._program))
        _BY_RECIPE[self._recipe] = self

    def __repr__(self) -> str:
        return f"<warploom.Kernel {self.name}({', '.join(p.name for p in self.parameters if p.passing != 'out')})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._make, self._sizes)

    def __deepcopy__(self, _memo: object) -> Kernel:
        return self

    def __call__(self, /, *args: Any, out: Any = None, sizes: Sizes | None = None, **named: Any) -> Any:
        """Returns the result, a tuple of them, or None. On device arrays it queues work on the current stream.

        `out` is an array to hold the result, or a tuple with an array or None for each.
        `sizes` gives those that no argument's shape binds.
        """
        if named or sizes:
            _, args, _, sizes = self._request(self._in_order(args, named), out, sizes)
        else:
            sizes = self._sizes
        if is_watched(args, out):
            from warploom._autograd import watched_call

            return watched_call(self, args, out, sizes)
        try:
            return _native.call(self._program, args, out, sizes)
        except (Error, TypeError) as error:
            if not (isinstance(error, TracerError) or has_tracer(args)):
                raise
        from warploom._jax.calls import traced_call

        return traced_call(self, args, out, sizes)

    def check(self) -> None:
        """Waits for the current stream, and raises if a call on device arrays met an index that was out of range."""
        _native.check(self._program)
        for kernels in list(self._derived.values()):
            for derived in kernels:
                derived.check()

    def grad(
        self,
        wrt: Names | None = None,
        with_results: bool = False,
        *,
        of: Names | None = None,
        set: Settings | None = None,
    ) -> Kernel:
        """The kernel that takes this one's parameters and each `d_<result>`, and gives each `d_<parameter>`.

        `wrt` names those parameters, and `of` those results; the default for both is all floats. With `with_results`,
        this kernel's results come first. `set` overrides scheduling decisions.
        """
        args = (_names(wrt, "wrt"), _names(of, "of"), bool(with_results))
        return self._derivatives(_native.gradient, args, set)[0]

    def passes(self, wrt: Names | None = None, *, set: Settings | None = None) -> tuple[Kernel, Kernel]:
        """The gradient as the two kernels that training runs.

        The first gives this kernel's results, and then what else is worth saving. The second takes the parameters,
        those of the first one's results that it names, and each `d_<result>`.
        """
        forward, backward = self._derivatives(_native.passes, (_names(wrt, "wrt"),), set)
        return forward, backward

    def _batched(self, stacked: tuple[str, ...]) -> Kernel:
        """For many calls at once. These parameters and all that it writes get a first axis, whose size comes last."""
        return self._derivatives(_native.batched, (stacked,), None)[0]

    def _derivatives(self, how: Callable[..., Any], args: tuple[Any, ...], set: Settings | None) -> tuple[Kernel, ...]:
        settings = _spelled(set)
        key = (how, *args, *settings.items())
        if key not in self._derived:
            made = how(self._program, *args, settings)
            parts = enumerate(made) if isinstance(made, tuple) else [(None, made)]
            self._derived[key] = tuple(
                Kernel(functools.partial(_derive, how, self, (*args, settings), part), self._sizes, program)
                for part, program in parts
            )
        return self._derived[key]

    def compile(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> None:
        """Does the compiling that this call would do, and runs nothing."""
        _native.prepare(*self._request(args, out, sizes))

    def tune(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> dict[str, str]:
        """Times other schedules on scratch arrays, stores the fastest for later calls, and returns its settings."""
        return dict(_native.tune(*self._request(args, out, sizes), _show_progress))

    def target(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> str:
        """The name of the target that this call runs on."""
        return _native.target_name(*self._request(args, out, sizes))

    def source(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> str:
        """The generated CUDA, HIP or C++."""
        return _native.output(*self._request(args, out, sizes), "source")

    def ir(self, stage: Stage = "loops", /, *args: Any, out: Any = None, sizes: Sizes | None = None) -> str:
        """The program at one stage of the compiler, as text that `kernel` reads back."""
        if stage not in ("loops", "tiles", "threads"):
            raise Error(f"no stage {stage!r}: the stages are 'loops', 'tiles' and 'threads'")
        return _native.output(*self._request(args, out, sizes), stage)

    def explain(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> str:
        """What was proven and decided, and why."""
        return _native.explain(*self._request(args, out, sizes))

    def page(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> Page:
        """`explain` as a self-contained web page, which a notebook shows."""
        return Page(_native.output(*self._request(args, out, sizes), "html"))

    def _decisions(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> list[dict[str, str]]:
        """The schedule, as the settings of each region."""
        return [dict(region) for region in _native.decisions(*self._request(args, out, sizes))]

    def _candidates(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> list[dict[str, str]]:
        """The settings that `tune` tries, most promising first."""
        return [dict(settings) for settings in _native.candidates(*self._request(args, out, sizes))]

    def _estimator(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> _native.Estimator | None:
        """For `_native.estimate`, if the kernel is one tiled product."""
        return _native.estimator(*self._request(args, out, sizes))

    def _shapes(self, *args: Any, out: Any = None, sizes: Sizes | None = None) -> dict[str, tuple[int, ...]]:
        shapes = _native.shapes(*self._request(args, out, sizes))
        return {parameter.name: shape for parameter, shape in zip(self.parameters, shapes, strict=True)}

    def _request(
        self, args: tuple[Any, ...], out: Any, sizes: Sizes | None
    ) -> tuple[_native.Program, tuple[Any, ...], Any, Sizes]:
        return self._program, args, out, {**(self._sizes or {}), **(sizes or {})}

    def _in_order(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = [p.name for p in self.parameters if p.passing != "out"][len(args) :]
        if unexpected := [name for name in named if name not in rest]:
            raise TypeError(f"{self.name}() got an unexpected or repeated argument '{unexpected[0]}'")
        if missing := [name for name in rest if name not in named]:
            raise TypeError(f"{self.name}() is missing the argument '{missing[0]}'")
        return (*args, *(named[name] for name in rest))


_BY_RECIPE: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()


def kernel_of_recipe(recipe: str) -> Kernel:
    """The kernel that a traced graph names. It is made again if it is gone, or if the graph is another process's."""
    return _BY_RECIPE.get(recipe) or _remade(recipe)


@functools.lru_cache(maxsize=1024)
def _remade(recipe: str) -> Kernel:
    text, target, emulate, settings, use_tuned = json.loads(recipe)
    return kernel(text, target=target, emulate=bool(emulate), set=dict(settings), use_tuned=bool(use_tuned))


def _opened(
    make: Callable[[], _native.Program],
    options: Options,
    sizes: Sizes | None,
    first: Callable[[], _native.Program] | None = None,
) -> Kernel:
    """`first` stands in for `make` until the kernel is pickled."""
    from warploom._adapters import GenericKernel, with_complex  # They are kernels too.

    try:
        return with_complex(Kernel(make, sizes, (first or make)()))
    except GenericKernelError as generic:
        return GenericKernel(generic.args, options, sizes)


def kernel(
    text: str,
    name: str | None = None,
    *,
    target: str = "auto",
    emulate: bool = False,
    set: Settings | None = None,
    sizes: Sizes | None = None,
    use_tuned: bool = True,
) -> Kernel:
    """The kernel in `text`; `name` picks one of several.

    `target` is `auto`, `interpreter`, `cuda`, `hip` or one of `targets()`; `emulate` runs a GPU's source on the CPU.
    `set` overrides scheduling decisions. `sizes` gives those that no argument binds. With `use_tuned` off, what
    `Kernel.tune` stored is ignored.
    """
    options = Options.of(target, emulate, set, use_tuned)
    return _opened(functools.partial(_native.parse, text, name or "", options), options, sizes)


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    target: str = "auto",
    emulate: bool = False,
    set: Settings | None = None,
    sizes: Sizes | None = None,
    use_tuned: bool = True,
) -> Kernel:
    """As `kernel`, from a file."""
    options = Options.of(target, emulate, set, use_tuned)
    make = remake = functools.partial(_native.load, path, name or "", options)
    # A pickle holds the text, since the file may have changed or gone when the pickle is read. A pipe reads only once.
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            remake = functools.partial(_native.parse, file.read(), name or "", options)
    return _opened(remake, options, sizes, make)


def targets() -> tuple[str, ...]:
    """The targets that code is generated for."""
    return _native.target_names()
