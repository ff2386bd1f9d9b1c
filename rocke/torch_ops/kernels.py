"""The operator `rocke::launch`, which runs any user's kernel.

A graph's node holds the tensors and the numbers of a call, and a key to all the rest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from rocke.errors import ContractError, RockeError
from rocke.formats import ScaledTensor
from rocke.jit.internal import parameters_written, written_parameters
from rocke.jit.keys import constant_key
from rocke.runtime.arguments import spec
from rocke.runtime.gpu.devices import Device, open_gpu
from rocke.torch_ops import missing
from rocke.torch_ops.missing import LIBRARY
from rocke.torch_ops.operands import OPERAND, checked, constant_when_traced, fixed
from rocke.torch_ops.operator import run_body
from rocke.torch_ops.registry import KERNEL_OPS
from rocke.torch_ops.tracing import is_traced, outside_graph

if TYPE_CHECKING:
    from rocke.torch_ops.kernel_entry import KernelOp

_Form = tuple[Any, ...]
"""What a compiled graph fixes of an argument: its kind, and then what that kind needs."""


class _Site(NamedTuple):
    """What a node's key stands for."""

    op: KernelOp
    forms: Mapping[str, _Form]
    written: frozenset[str]


_sites: dict[str, _Site] = {}
_keys: dict[object, str] = {}


def launch(op: KernelOp, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    given = {**dict(zip(op._names, args, strict=False)), **keywords}
    site = None
    if is_traced(None) and len(args) + len(keywords) == len(given):
        forms = [(name, _form(value, name in op._run_time_names)) for name, value in given.items()]
        if all(form is not None for _, form in forms):
            site = _register(op._id, tuple(forms))
    if site is None:  # It is not traced, or is to be refused, or has another library's arrays.
        outside_graph(op._launch, args, keywords)
        return
    key, written_names = site
    written: list[Any] = []
    read: list[Any] = []
    integers = []
    floats = []
    for name, form in forms:
        kind = form[0] if form else None
        value = given[name]
        tensors = written if name in written_names else read
        if kind == "tensor":
            tensors.append(value)
        elif kind == "scaled":
            tensors += [x for x in (value.data, value.scales, value.zero_points) if x is not None]
            integers += value.shape
            floats += [] if value.tensor_scale is None else [fixed(value.tensor_scale)]
        elif kind == "int":
            integers.append(value)
        elif kind == "float":
            floats.append(fixed(value))
    with torch.no_grad():
        torch.ops.rocke.launch.default(written, read, integers, floats, key)
    outputs = [given[name] for name in written_names]
    missing.note_traced_writes(f"the kernel {op._definition.name}", outputs, list(given.values()))


def _form(value: Any, is_run_time: bool) -> _Form | None:
    if isinstance(value, torch.Tensor):
        gpu = value.device.index if value.device.type == "cuda" else None
        return ("tensor", value.dtype, value.ndim, gpu) if is_run_time else None
    if isinstance(value, ScaledTensor):
        if not isinstance(value.data, torch.Tensor):
            return None
        data, scales, zero_points, spelling, sizes, tensor_scale = OPERAND.flatten(value)
        gpu = data.device.index if data.device.type == "cuda" else None
        block = tuple(fixed(size) for size in sizes[:3])
        has = tuple(part is not None for part in (scales, zero_points, tensor_scale))
        return "scaled", (spelling, block, has), data.ndim, gpu
    if isinstance(value, bool) or not isinstance(value, (int, float, torch.SymInt)):
        return None if hasattr(value, "shape") and not isinstance(value, type) else ("fixed", value)
    if is_run_time and isinstance(value, float):
        return ("float",)
    if is_run_time and value < 2**63:
        return ("int",)
    return "fixed", fixed(value)


@constant_when_traced
def _register(id: str, forms: tuple[tuple[str, _Form], ...]) -> tuple[str, tuple[str, ...]] | None:
    """The key of such calls and the names of the tensors that they write; None if refused."""
    op = KERNEL_OPS[id]
    try:
        keyed = [(n, constant_key(f[1], n) if f[0] == "fixed" else f) for n, f in forms]
        examples = {name: _example(form) for name, form in forms}
        gpus = [f[-1] for _, f in forms if f[0] in ("tensor", "scaled") and f[-1] is not None]
        if gpus and examples.get("target") is None and "target" not in op._names:
            kind = "hip" if torch.version.hip else "cuda"
            examples["target"] = open_gpu(Device(kind, gpus[0])).target
        written = parameters_written(op._kernel, examples) & examples.keys()
    except RockeError:
        return None
    identity = id, frozenset(written), *keyed
    key = _keys.setdefault(identity, f"{op._definition.name} {len(_keys)}")
    _sites[key] = _Site(op, dict(forms), frozenset(written))
    return key, tuple(sorted(written))


def _example(form: _Form) -> Any:
    kind, *rest = form
    if kind == "tensor":
        return spec(rest[0], ["size"] * rest[1])
    if kind == "scaled":
        (type, block, (*_, has_tensor_scale)), ndim, _gpu = rest
        x = OPERAND.restore([None, None, None, type, block, None])
        options = {"axis": x.axis, "tensor_scale": has_tensor_scale}
        return spec(x.format, ["size"] * ndim, None, x.scale_layout, **options)
    return rest[0] if kind == "fixed" else {"int": 1, "float": 1.0}[kind]


def _run(
    written: Sequence[Any],
    read: Sequence[Any],
    integers: Sequence[int],
    floats: Sequence[float],
    key: str,
) -> None:
    if key not in _sites:
        raise ContractError(
            f"this graph launches {key.split()[0]}, and was traced in another process",
            fix="compile or export the model again in this one",
        )
    site = _sites[key]
    next_written, next_read = iter(written).__next__, iter(read).__next__
    next_integer, next_float = iter(integers).__next__, iter(floats).__next__
    given = {}
    for name, (kind, *rest) in site.forms.items():
        next_tensor = next_written if name in site.written else next_read
        if kind == "tensor":
            given[name] = next_tensor()
        elif kind == "scaled":
            (type, block, (*has_arrays, has_tensor_scale)), ndim, _gpu = rest
            arrays = [next_tensor() if has else None for has in (True, *has_arrays)]
            sizes = [*block, *(next_integer() for _ in range(ndim))]
            tensor_scale = next_float() if has_tensor_scale else None
            given[name] = checked(OPERAND.restore([*arrays, type, sizes, tensor_scale]))
        elif kind == "fixed":
            given[name] = rest[0]
        else:
            given[name] = next_integer() if kind == "int" else next_float()
    built = run_body(site.op._launch, (), given)
    if undeclared := set(written_parameters(built)) - site.written:
        raise ContractError(
            f"{key.split()[0]} now writes {', '.join(sorted(undeclared))}, which it did not when"
            " the graph was traced",
            fix="make what it writes depend on nothing but its arguments' types and its constants",
        )


def _below_autograd(written: Sequence[Any], read: Sequence[Any], *rest: Any) -> None:
    what = f"the kernel {rest[-1].split()[0]}"
    missing.refuse_forward_mode(what, [*written, *read])
    missing.before_node_writes(written)
    with torch._C._AutoDispatchBelowAutograd():
        torch.ops.rocke.launch.default(written, read, *rest)
    missing.note_writes(what, written, [*written, *read])


LIBRARY.define(
    "launch(Tensor(a!)[] written, Tensor[] read, SymInt[] integers, float[] floats, str key) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)
LIBRARY.impl("launch", _run, "CompositeExplicitAutograd")
LIBRARY.impl("launch", _below_autograd, "Autograd")
torch.library.register_fake("rocke::launch", lambda *_: None, lib=LIBRARY)
