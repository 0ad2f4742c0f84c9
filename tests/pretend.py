"""A stand-in for a GPU. It computes on the CPU, and refuses or spoils what a real one would.

Inside `with Pretend():` torch finds an Apple GPU, the strictest kind, and xcl takes it by default.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

FAR, HOST = torch.device("mps", 0), torch.device("cpu")
GPU = "mps" if torch.backends.mps.is_available() else "cuda"
needs_gpu = pytest.mark.skipif(not getattr(torch, GPU).is_available(), reason="there is no GPU")

READS = {"item", "tolist", "numpy", "equal", "allclose"}
READS |= {"__bool__", "__int__", "__float__", "__index__"}
CROSSING = {"copy_", "__getitem__", "__setitem__", "__set__", "_has_compatible_shallow_copy_type"}
CROSSING |= {"grad"}  # autograd follows a graph from one device to another
RANDOM = ("rand", "normal", "uniform", "bernoulli", "multinomial", "dropout", "scaled_dot")
PLACE = {Tensor.device.__get__: FAR, Tensor.is_cpu.__get__: False, Tensor.is_mps.__get__: True}


def is_far(tensor):
    return getattr(tensor.untyped_storage(), "far", False)


def tensors_in(tree):
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def index_waits(index):
    if isinstance(index, tuple):
        return any(map(index_waits, index))
    if isinstance(index, Tensor):
        return not is_far(index) or index.ndim == 0 or index.dtype == torch.bool
    return isinstance(index, list | np.ndarray)


class Pretend(TorchFunctionMode):
    """Counts the host's `waits` for the device.

    A `fault` is "kernels", for a card too old for torch, or "driver", for one that cannot start.
    """

    def __init__(self, doubles=False, fault=None):
        self.doubles, self.fault, self.waits, self.unfinished = doubles, fault, 0, []
        self.generator = torch.Generator().manual_seed(1)

    def __enter__(self):
        stand_ins = {
            "torch.backends.mps.is_available": lambda: True,
            "torch.cuda.is_available": lambda: False,
            "torch.accelerator.current_accelerator": lambda **_: torch.device("mps"),
            "torch.mps.device_count": lambda: 1,
            "torch.mps.manual_seed": lambda seed: self.generator.manual_seed(seed ^ 1),
            "torch.mps.get_rng_state": lambda *_: self.generator.get_state(),
            "torch.mps.set_rng_state": lambda state, *_: self.generator.set_state(state),
        }
        if self.fault == "driver":  # it is counted all the same
            stand_ins["torch.backends.mps.is_available"] = lambda: False
            stand_ins["torch.mps.get_rng_state"] = Mock(side_effect=RuntimeError("old driver"))
        self.patches = ExitStack()
        for name, stand_in in stand_ins.items():
            self.patches.enter_context(patch(name, stand_in))
        return super().__enter__()

    def __exit__(self, *error):
        self.patches.close()
        return super().__exit__(*error)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func in PLACE:
            return PLACE[func] if is_far(args[0]) else func(*args)
        if name in ("to", "cpu", "type_as"):
            return self.moved(*args, **kwargs) if name != "cpu" else self.moved(args[0], HOST)
        given = tensors_in([args, list(kwargs.values())])
        if far := any(map(is_far, given)):
            self.check(name, args, kwargs, given)
        if kwargs.get("device") is not None and name != "_parse_to":
            target = torch.device(kwargs["device"])
            if name == "as_tensor" and given:
                return self.moved(given[0], target, kwargs.get("dtype"))
            if far := target.type == FAR.type:
                assert kwargs.get("generator") is None, "a CPU generator draws on the device"
                kwargs["device"], func = HOST, torch.tensor if name == "as_tensor" else func
                self.waits += name in ("tensor", "as_tensor")
        if not far:
            return func(*args, **kwargs)
        if self.fault and not name.startswith(("empty", "__get")):
            raise RuntimeError("no kernel image is available for execution on the device")
        with self.own_generator(any(word in name for word in RANDOM)):
            result = func(*args, **kwargs)
        for made in tensors_in(result):
            if not any(made is tensor for tensor in given):
                self.place(made)
        return result

    def place(self, tensor):
        if tensor.dtype == torch.float64 and not self.doubles:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        tensor.untyped_storage().far = True

    def check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert mps:0 device type tensor to numpy")
        if name not in CROSSING and any(t.ndim and not is_far(t) for t in given):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")
        if name in ("__getitem__", "__setitem__"):
            if not is_far(args[0]) and any(map(is_far, tensors_in(args[1]))):
                raise RuntimeError("indices should be on the same device as the indexed tensor")
            self.waits += index_waits(args[1])
        if name.startswith("adaptive_") and name.endswith("pool2d"):
            sides = zip(args[0].shape[-2:], np.broadcast_to(args[1], 2), strict=True)
            if any(max(pair) % min(pair) for pair in sides):
                raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by outputs")
        if name in READS:
            self.wait()

    def moved(self, tensor, *args, copy=False, **kwargs):
        far = is_far(tensor)
        device, dtype, late, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and is_far(args[0]):
            device = FAR
        if device is not None and device.type == "meta":
            return tensor.to(device)
        to_far = far if device is None else device.type == FAR.type
        result = tensor.to(dtype or tensor.dtype, copy=copy or far != to_far)
        if to_far:
            self.place(result)
        if far != to_far and late:  # it holds rubbish until the host next waits
            self.unfinished.append((result, result.detach().clone()))
            result.data.fill_(77)
        elif far != to_far:
            self.wait()
        return result

    def wait(self):
        self.waits += 1
        while self.unfinished:
            target, values = self.unfinished.pop()
            target.data.copy_(values)

    @contextmanager
    def own_generator(self, needed):
        if not needed:
            yield
            return
        hosts = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(hosts)


def waits(work):
    """How often `work` waits for a device that has float64, as CUDA has."""
    with Pretend(doubles=True) as pretend:
        work()
    return pretend.waits
