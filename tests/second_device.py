"""An emulated GPU: CPU tensors that claim another device, and are as strict as a GPU's."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("mps")
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
WAITS |= {"nonzero", "unique", "unique_consecutive", "masked_select", "bincount", "new_tensor"}
INDEXING = ("__getitem__", "__setitem__")


def is_there(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "is_there")


def put_there(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().is_there = True
    return result


class SecondDevice(TorchFunctionMode):
    """While `watching`, whatever would make the host wait fails, and other copies are counted."""

    watching, copies = False, 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__" and is_there(args[0]):
            claims = {"device": DEVICE, "is_cpu": False}
            name = func.__self__.__name__
            return claims[name] if name in claims else put_there(func(*args))
        if name in ("__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type"):
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self.move(args[0], args[1:] if name == "to" else ["cpu"], kwargs)
        leaves = tree_leaves((args[:1] if name == "__deepcopy__" else args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        here = [tensor for tensor in tensors if not is_there(tensor) and tensor.ndim]
        if any(isinstance(leaf, torch.device) and leaf == DEVICE for leaf in leaves):
            if name in ("tensor", "as_tensor"):
                self.wait(f"{name}() copies")
            args, kwargs = tree_map(on_host, (args, kwargs))
            return put_there(func(*args, **kwargs))
        if not any(map(is_there, tensors)):
            return func(*args, **kwargs)
        assert name not in ("numpy", "__array__"), "NumPy cannot read the device"
        masked = name in INDEXING and any(t.dtype == torch.bool for t in tensors[1:])
        if name in WAITS or masked or (name == "where" and len(tensors) == len(leaves) == 1):
            self.wait(name)
        if here:
            allowed = name == "copy_" or (name in INDEXING and is_there(args[0]))
            assert allowed, f"{name}() has a tensor of shape {here[0].shape} on the wrong device"
            self.wait(f"{name}() copies")
        result = func(*args, **kwargs)
        return result if name == "copy_" or kwargs.get("device") == "cpu" else put_there(result)

    def move(self, tensor, args, kwargs):
        if args and isinstance(args[0], Tensor):
            args = [DEVICE if is_there(args[0]) else "cpu", args[0].dtype]
        rest = {key: value for key, value in kwargs.items() if key != "copy"}
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **rest)
        target = is_there(tensor) if device is None else device == DEVICE
        moves = target != is_there(tensor)
        if moves and not (target and non_blocking):
            self.wait("a blocking copy")
        self.copies += moves and self.watching
        layout = layout or torch.preserve_format
        result = tensor.to("cpu", dtype, copy=moves or "copy" in kwargs, memory_format=layout)
        return put_there(result) if target else result

    def wait(self, cause):
        assert not self.watching, f"The host waits for the device inside an iteration: {cause}"


def on_host(value):
    return torch.device("cpu") if isinstance(value, torch.device) else value
