"""A stand-in for an accelerator. It computes on the CPU, and notes each operation it is given.

Its tensors say that they are on the meta device. As on a real one, they do not mix with the CPU's
and do not become NumPy arrays.
"""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
TAKE_CPU_TENSORS = (aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, real):
        with torch.inference_mode(False):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                real.shape,
                strides=real.stride(),
                storage_offset=real.storage_offset(),
                dtype=real.dtype,
                device=DEVICE,
            )
        tensor.real_values = real
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise RuntimeError("The stand-in device is used outside its context.")

    def tolist(self):
        return self.real_values.tolist()

    def __deepcopy__(self, memo):
        copied = self.detach().clone().requires_grad_(self.requires_grad)
        copied._is_param = getattr(self, "_is_param", False)
        return copied


class _Literals(TorchFunctionMode):
    """On the real meta device, these would drop their values before any operation is seen."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.quantile:  # a sort; PyTorch spares MPS its float64 ranks
            return func(args[0].cpu(), *args[1:]).to(args[0].device)
        if func is torch.Tensor.__getitem__:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            lists = (torch.tensor(i, dtype=torch.long) if type(i) is list else i for i in index)
            return args[0][tuple(lists)]
        return func(*args, **kwargs)


class _Operations(TorchDispatchMode):
    def __init__(self, lacking):
        super().__init__()
        self.lacking, self.seen = lacking, set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        here = any(isinstance(tensor, OnDevice) for tensor in tensors)
        stays = kwargs["device"] == DEVICE if kwargs.get("device") else here
        if not here and not stays:
            return func(*args, **kwargs)
        name = func.name().removeprefix("aten::")
        self.seen.add(name)
        if name in self.lacking:
            raise NotImplementedError(f"The operator {name} is not implemented for this device.")
        takes_scalars = func.overloadpacket not in (aten.addcmul, aten.addcmul_)
        strays = [
            t for t in tensors if not isinstance(t, OnDevice) and (t.ndim or not takes_scalars)
        ]
        if here and strays and func.overloadpacket not in TAKE_CPU_TENSORS:
            raise RuntimeError(f"{name} got tensors on two devices.")
        real_args, real_kwargs = tree_map_only(OnDevice, lambda t: t.real_values, (args, kwargs))
        result = func(*real_args, **real_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        if not stays:
            return result
        if any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tree_leaves(result)):
            raise TypeError(f"{name} gave float64, which this device does not have.")
        if func._schema.is_mutable and not func._schema.returns:
            return result
        wrapped = tree_map_only(torch.Tensor, OnDevice, result)
        return return_and_correct_aliasing(func, args, kwargs, wrapped)


@contextlib.contextmanager
def fake_device(lacking=()):
    """Gives the names of the operations that ran on `DEVICE`. The `lacking` ones fail there."""
    with _Literals(), _Operations(set(lacking)) as operations:
        yield operations.seen
