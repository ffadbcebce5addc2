"""The function that XLA calls to run a kernel. XLA's foreign function interface is a stable C interface, so it needs
none of XLA's headers to build."""

import ctypes
import functools
import json
import math
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax

from warploom import _native
from warploom._kernel import Kernel, kernel_of_recipe
from warploom._libraries import CUDA, HIP, HOST, Layout

TARGET = "warploom_call"
_VERSION = (0, 1)
_METADATA_EXTENSION = 1
_EXECUTE = 3
_INVALID_ARGUMENT = 3


def _structure(**fields: Any) -> Any:
    """Each starts with its size and a list of extensions. Fields after the last one needed are left out."""
    return type("Structure", (Structure,), {"_fields_": [("size", c_size_t), ("extension", c_void_p), *fields.items()]})


class _Text(Structure):
    _fields_ = (("start", c_void_p), ("length", c_size_t))


_Version = _structure(major=c_int, minor=c_int)


class _Metadata(Structure):
    _fields_ = (("size", c_size_t), ("version", _Version), ("traits", c_uint32))


class _Extension(Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", POINTER(_Metadata)))


_Function = CFUNCTYPE(c_void_p, c_void_p)
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    create_error=_Function,
    unused=c_void_p * 3,
    get_stream=_Function,
    also_unused=c_void_p * 12,
    get_ordinal=_Function,
)
_NewError = _structure(message=c_char_p, code=c_int)
_StreamQuery = _structure(context=c_void_p, answer=c_void_p)
_OrdinalQuery = _structure(context=c_void_p, answer=c_int32)
_Buffer = _structure(type=c_int, data=c_void_p, rank=c_int64, shape=POINTER(c_int64))
_Buffers = _structure(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _structure(count=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(_Text)))
_Frame = _structure(
    api=POINTER(_Api), context=c_void_p, stage=c_int, arguments=_Buffers, results=_Buffers, attributes=_Attributes
)


def dense_layout(
    address: int, type_name: str, shape: tuple[int, ...], platform: int = HOST, ordinal: int = 0
) -> Layout:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Layout((address, type_name, shape, strides, platform, ordinal, None))


def description_of(kernel: Kernel, numbers: list[Any], sizes: dict[str, int]) -> str:
    """All of a call but its arrays, so that a compiled function means the same in another process."""
    return json.dumps([kernel._recipe, numbers, sizes])


@functools.lru_cache(maxsize=1024)
def _described(description: bytes) -> tuple[Kernel, list[Any], dict[str, int]]:
    recipe, numbers, sizes = json.loads(description)
    return kernel_of_recipe(recipe), numbers, sizes


def _ask(function: Any, query_type: Any, frame: Any) -> int:
    query = query_type(size=ctypes.sizeof(query_type), context=frame.context)
    if function(ctypes.addressof(query)):
        raise RuntimeError("XLA does not say which stream and device this call is for")
    return int(query.answer or 0)


def _run(frame: Any, platform: int) -> None:
    text = frame.attributes.items[0][0]
    kernel, numbers, sizes = _described(ctypes.string_at(text.start, text.length))
    stream = ordinal = 0
    if platform != HOST:
        stream = _ask(frame.api[0].get_stream, _StreamQuery, frame)
        ordinal = _ask(frame.api[0].get_ordinal, _OrdinalQuery, frame)
    buffers = (group.items[at][0] for group in (frame.arguments, frame.results) for at in range(group.count))
    scalars, values = iter(numbers), []
    for parameter in kernel.parameters:
        if parameter.passing == "value":
            values.append(next(scalars))
        else:
            buffer = next(buffers)
            shape = tuple(buffer.shape[: buffer.rank]) if buffer.rank else ()
            values.append(dense_layout(buffer.data or 0, parameter.type, shape, platform, ordinal))
    inputs = len(values) - frame.results.count
    _native.call_on_stream(kernel._program, tuple(values[:inputs]), tuple(values[inputs:]), sizes, stream)


def _handle(platform: int, address: int) -> int | None:
    frame = _Frame.from_address(address)
    if frame.extension and (extension := _Extension.from_address(frame.extension)).type == _METADATA_EXTENSION:
        metadata = extension.metadata[0]
        metadata.version.major, metadata.version.minor = _VERSION
        metadata.traits = 0
        return None
    try:
        if frame.stage == _EXECUTE:
            _run(frame, platform)
    except BaseException as error:  # No exception can pass through XLA.
        message = f"warploom: {error or type(error).__name__}".encode()
        request = _NewError(size=ctypes.sizeof(_NewError), message=message, code=_INVALID_ARGUMENT)
        return int(frame.api[0].create_error(ctypes.addressof(request)))
    return None


_HANDLERS = {
    name: _Function(functools.partial(_handle, platform))
    for name, platform in (("cpu", HOST), ("CUDA", CUDA), ("ROCM", HIP))
}
for _name, _handler in _HANDLERS.items():
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform=_name)
