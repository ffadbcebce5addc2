"""How to read, make and order the arrays of each library. None is imported until one of its arrays is passed."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.ma  # Now, since a child that is forked during a lazy import would wait for its lock for ever.

from warploom._errors import Error, TracerError

HOST, CUDA, HIP = range(3)  # as `Platform` in C++
_OLDEST_PYTORCH = (2, 9)

DTYPE_NAMES = {
    "bool": "bool",
    "u8": "uint8",
    "i8": "int8",
    "u16": "uint16",
    "i16": "int16",
    "u32": "uint32",
    "i32": "int32",
    "u64": "uint64",
    "i64": "int64",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
PART_TYPES = {"c64": "f32", "c128": "f64"}
"""Of each complex type."""
_TYPES = {dtype: name for name, dtype in DTYPE_NAMES.items()}

Shape = tuple[int, ...]
Allocator = Callable[[Shape, Shape, Any], Any]  # shape, dense strides, dtype
View = tuple[int, str, Shape, Shape, int, int, object]  # address, type, shape, strides, platform, ordinal, owner


@functools.cache
def type_of(dtype: Any) -> str:
    """The language's name for a dtype of any library."""
    name = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    if name not in _TYPES:
        raise Error(f"arrays of {name} are not supported; the types are {', '.join(_TYPES)}")
    return _TYPES[name]


def numpy_dtype(type_name: str) -> np.dtype[Any]:
    name = DTYPE_NAMES["f32" if type_name == "tf32" else type_name]
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401 (It teaches NumPy the name.)
    return np.dtype(name)


def _view(array: Any, address: int, platform: int, ordinal: int) -> View:
    strides = tuple([stride // array.itemsize for stride in array.strides])
    if (type_name := type_of(array.dtype)) in PART_TYPES:
        raise Error(f"an array of {array.dtype} is given for a parameter that is not complex")
    return address, type_name, array.shape, strides, platform, ordinal, array


class Library:
    """Any producer of DLPack."""

    name = "DLPack"
    has_streams = False
    exchange: object = None  # DLPack's C exchange table, which stands in for `export` and `stream`
    is_lazy: Callable[[Any], bool] | None = None  # with `exchange`: true if only `export` gives the array's values
    storage: Callable[[Any], Any] | None = None  # with `exchange`: the array's memory, with `data_ptr` and `nbytes`

    def export(self, array: Any) -> object:
        """A DLPack capsule, or a `View`."""
        try:
            return array.__dlpack__(max_version=(1, 1))
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__()

    def before_write(self, array: Any) -> None:
        """Raises if the array must not be written."""

    def stream(self, ordinal: int) -> int:
        return 0

    def dtype(self, type_name: str) -> Any:
        return numpy_dtype(type_name)

    def allocator(self, platform: int, ordinal: int) -> Allocator:
        raise Error(f"warploom cannot allocate {self.name} arrays: pass the results as out=")


class NumPy(Library):
    name = "NumPy"

    def export(self, array: Any) -> View:
        if isinstance(array, np.ma.MaskedArray):
            raise Error("a kernel would ignore a masked array's mask: pass array.filled(value)")
        array = np.asarray(array)
        type_of(array.dtype)
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="))
        return _view(array, array.__array_interface__["data"][0], HOST, 0)

    def before_write(self, array: Any) -> None:
        if not (isinstance(array, np.ndarray) and array.flags.writeable):
            raise Error("the kernel writes to an array that is read-only")
        if not (array.dtype.isnative and array.flags.aligned):
            raise Error("the kernel writes to an array that is unaligned or in the other byte order")

    def allocator(self, platform: int, ordinal: int) -> Allocator:
        return lambda shape, strides, dtype: np.empty(shape, dtype)


def require_recent_pytorch() -> None:
    import torch

    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_PYTORCH:
        oldest = ".".join(map(str, _OLDEST_PYTORCH))
        raise Error(f"warploom needs PyTorch {oldest} or later, and this is PyTorch {torch.__version__}")


def is_watched(args: tuple[Any, ...], out: Any) -> bool:
    """Whether PyTorch may be differentiating, transforming or tracing a call. Every call asks, so this is quick."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        state = torch._C
        return bool(
            torch.compiler.is_dynamo_compiling()
            or (state.is_grad_enabled() and state._any_requires_grad(*args, out))
            or torch.autograd.forward_ad._current_level >= 0
            or state._are_functorch_transforms_active()
            or state._is_tracing()
            or state._len_torch_dispatch_stack()
            or state._is_torch_function_mode_enabled()
        )
    except AttributeError:  # This PyTorch is so old that its tensors are refused, or is still being imported.
        return False


def has_tracer(args: tuple[Any, ...]) -> bool:
    """Whether JAX is tracing one of these."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(x, jax.core.Tracer) for x in args)


class PyTorch(Library):
    name = "PyTorch"
    has_streams = True

    def __init__(self) -> None:
        import torch

        require_recent_pytorch()
        self.torch = torch
        self.exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.is_lazy = torch.Tensor.is_neg
        self.storage = torch.Tensor.untyped_storage

    def export(self, array: Any) -> object:
        type_of(array.dtype)
        if array.layout != self.torch.strided or array.is_nested:
            raise Error(f"a kernel needs strided tensors, not {'nested' if array.is_nested else array.layout} ones")
        if array._is_zerotensor():
            return self.torch._C._to_dlpack(self.torch.zeros(array.shape, dtype=array.dtype, device=array.device))
        if array.numel():
            self._require_memory(array)
        return self.torch._C._to_dlpack(array.resolve_neg())

    def _require_memory(self, array: Any) -> None:
        try:
            storage = array.untyped_storage()
            held = storage.nbytes() if storage.data_ptr() else 0
        except RuntimeError:  # A wrapper of another tensor has no storage to ask.
            held = 0
        last = array.storage_offset() + sum((n - 1) * step for n, step in zip(array.shape, array.stride(), strict=True))
        if held < (needed := (last + 1) * array.element_size()):
            raise Error(
                f"a tensor has no memory for its elements: they need {needed} bytes, and its storage holds {held}. "
                "It may be a meta tensor, or its storage may have been freed"
            )

    def before_write(self, array: Any) -> None:
        if array.is_neg() or array._is_zerotensor():
            raise Error(
                f"the kernel writes to {'a negated view' if array.is_neg() else 'an immutable tensor of zeros'}"
            )
        self.torch.autograd.graph.increment_version(array)

    def stream(self, ordinal: int) -> int:
        return int(self.torch._C._cuda_getCurrentRawStream(ordinal))

    def dtype(self, type_name: str) -> Any:
        return getattr(self.torch, numpy_dtype(type_name).name)

    def allocator(self, platform: int, ordinal: int) -> Allocator:
        # These skip PyTorch's dispatcher, as its own compiler does, and take a quarter of the time of `torch.empty`.
        direct: Any = self.torch._C._dynamo.guards
        on_host: Allocator = direct._empty_strided_cpu
        on_current_device: Allocator = direct._empty_strided_cuda
        if platform == HOST:
            return on_host
        if self.torch.cuda.device_count() == 1:
            return on_current_device

        def allocate(shape: Shape, strides: Shape, dtype: Any) -> Any:
            if self.torch._C._cuda_getDevice() == ordinal:
                return on_current_device(shape, strides, dtype)
            return self.torch.empty(shape, dtype=dtype, device=ordinal)

        return allocate


class PyTorchSubclass(Library):
    """A subclass with `__torch_dispatch__` defines its own values, whatever its memory holds, if it has any."""

    name = "PyTorch"

    def export(self, array: Any) -> object:
        raise Error(
            f"a kernel cannot take a {type(array).__name__}, which has no memory of its own that holds its values: "
            "pass a plain tensor"
        )


class CuPy(Library):
    name = "CuPy"
    has_streams = True

    def __init__(self) -> None:
        import cupy

        self.cupy = cupy
        self.platform = HIP if cupy.cuda.runtime.is_hip else CUDA

    def export(self, array: Any) -> View:
        if any(offset % array.itemsize for offset in (array.data.ptr, *array.strides)):
            raise Error("the array's elements are unaligned: pass array.copy()")
        return _view(array, array.data.ptr, self.platform, array.device.id)

    def stream(self, ordinal: int) -> int:
        return int(self.cupy.cuda.get_current_stream(ordinal).ptr)

    def allocator(self, platform: int, ordinal: int) -> Allocator:
        def allocate(shape: Shape, strides: Shape, dtype: Any) -> Any:
            with self.cupy.cuda.Device(ordinal):
                return self.cupy.empty(shape, dtype)

        return allocate


class Jax(Library):
    """Outside `jax.jit`, JAX keeps its stream to itself, so a call waits for its inputs and then for its own work."""

    name = "JAX"

    def __init__(self) -> None:
        import jax

        self.jax = jax

    def export(self, array: Any) -> object:
        if isinstance(array, self.jax.core.Tracer):
            raise TracerError("this needs concrete JAX arrays: call it outside jax.jit")
        return array.block_until_ready().__dlpack__()

    def before_write(self, array: Any) -> None:
        raise Error("JAX arrays are immutable, so they cannot be `inout` or `out=`")

    def allocator(self, platform: int, ordinal: int) -> Allocator:
        devices = self.jax.local_devices(backend="cpu" if platform == HOST else "gpu")
        device = devices[0] if platform == HOST else next(d for d in devices if d.local_hardware_id == ordinal)
        # The copy is a buffer that nothing else refers to, whatever constants JAX may share.
        return lambda shape, strides, dtype: self.jax.numpy.zeros(shape, dtype, device=device).copy()


@dataclass(frozen=True)
class Layout:
    """An array that does not exist yet. A kernel can be compiled or tuned for it, but not called."""

    view: View


class Layouts(Library):
    name = "layout"

    def export(self, array: Layout) -> View:
        return array.view

    def before_write(self, array: Layout) -> None:
        raise Error("a layout has no memory")


_BY_PACKAGE: dict[str, Callable[[], Library]] = {
    "numpy": NumPy,
    "torch": PyTorch,
    "cupy": CuPy,
    "jax": Jax,
    "jaxlib": Jax,
}


@functools.cache
def _instance(kind: Callable[[], Library]) -> Library:
    return kind()


def library_of(array_type: type) -> Library | None:
    if array_type is Layout:
        return _instance(Layouts)
    if not (hasattr(array_type, "__dlpack__") or issubclass(array_type, np.generic)):
        return None
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    kind: Callable[[], Library] = next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), Library)
    if kind is PyTorch:
        import torch

        if getattr(array_type, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
            kind = PyTorchSubclass
    return _instance(kind)


def fallback() -> Library:
    return _instance(NumPy)
