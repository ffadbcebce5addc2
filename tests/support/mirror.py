"""Calls a kernel on device copies of NumPy views. Whole allocations are copied, so each view keeps its place."""

import numpy as np
import torch

import warploom
from warploom._libraries import numpy_dtype, type_of


def to_numpy(array):
    if not isinstance(array, torch.Tensor):
        return array if isinstance(array, np.ndarray) else array.get()
    result = np.empty(array.shape, numpy_dtype(type_of(array.dtype)))
    if result.size:
        result.reshape(-1).view(np.uint8)[:] = array.cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return result


class Mirror:
    def __init__(self, device, reversible):
        self.device = device
        self.reversible = reversible  # PyTorch has no negative strides, so these arrays become CuPy's.
        self.copies = {}

    def upload(self, view):
        if isinstance(view, tuple):
            return tuple(map(self.upload, view))
        if not isinstance(view, np.ndarray):
            return view
        flips = (*(slice(None, None, -1 if stride < 0 else 1) for stride in view.strides), ...)
        if not self.reversible:
            return self.tensor(view)
        if self.device == "cpu":
            return self.tensor(view[flips]).numpy()[flips]
        import cupy

        return cupy.from_dlpack(self.tensor(view[flips]))[flips] if view.size else cupy.empty(view.shape, view.dtype)

    def tensor(self, view):
        dtype = getattr(torch, view.dtype.name)
        if not view.size:
            return torch.empty(view.shape, dtype=dtype, device=self.device)
        owner = view
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if id(owner) not in self.copies:
            host = owner.ravel(order="K").view(np.uint8)
            self.copies[id(owner)] = host, torch.from_numpy(host).to(self.device, copy=True)
        strides = [stride // view.itemsize for stride in view.strides]
        offset = (view.ctypes.data - owner.ctypes.data) // view.itemsize
        return self.copies[id(owner)][1].view(dtype).as_strided(view.shape, strides, offset)

    def copy_back(self):
        for host, device in self.copies.values():
            host[:] = device.cpu().numpy()


def call_on_device(device, function, args, out, keywords):
    mirror = Mirror(device, any(stride < 0 for arg in args for stride in getattr(arg, "strides", ())))
    results = function(*mirror.upload(args), out=mirror.upload(out), **keywords)
    if isinstance(function, warploom.Kernel):
        function.check()
    mirror.copy_back()
    if results is None:
        return None
    return tuple(map(to_numpy, results)) if isinstance(results, tuple) else to_numpy(results)
