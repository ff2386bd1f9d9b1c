"""Several builds of one kernel: the order in which a launch tries them, and their manifest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import rocke
from rocke.catalog.target import processors_for
from rocke.dtypes import DType, integer_range
from rocke.ir.assumptions import Assumption
from rocke.jit.manifest import FORMAT_VERSION

Manifest = Mapping[str, Any]


def set_manifest(paths: Sequence[Path], manifests: Sequence[Manifest]) -> dict[str, Any]:
    """Lists the code at `paths`, which lies beside it, in the order of `launch_order`."""
    variants = [
        {"code": paths[n].name, **{key: manifests[n][key] for key in ("target", "sha256")}}
        for n in launch_order(manifests)
    ]
    return {
        "format": FORMAT_VERSION,
        "rocke": rocke.__version__,
        "name": manifests[0]["name"],
        "variants": variants,
    }


def launch_order(manifests: Sequence[Manifest]) -> list[int]:
    """The positions of the builds, as a launch should try them.

    Code for fewer cards comes first. Then the given order holds, but that no build stays behind
    one that takes more arguments, where it would never run.
    """

    def breadth(position: int) -> tuple[int, int]:
        processor, *switches = manifests[position]["target"].split(":")
        return len(processors_for(processor)), -len(switches)

    order: list[int] = []
    for new in sorted(range(len(manifests)), key=breadth):
        wider = (
            place for place, old in enumerate(order) if _is_wider(manifests[old], manifests[new])
        )
        order.insert(next(wider, len(order)), new)
    return order


def _is_wider(wide: Manifest, narrow: Manifest) -> bool:
    """The type of a scalar changes the arithmetic, so the types must be the same."""
    is_alike = all(wide[key] == narrow[key] for key in ("target", "parameters"))
    return is_alike and _assumes_no_more(wide, narrow) and not _assumes_no_more(narrow, wide)


def hides(first: Manifest, second: Manifest) -> bool:
    """Whether the first build takes every launch that the second does."""
    ours, theirs = first["parameters"], second["parameters"]
    return (
        (first["target"], len(ours)) == (second["target"], len(theirs))
        and all(map(_takes, ours, theirs))
        and _assumes_no_more(first, second)
    )


def _takes(wide: Manifest, narrow: Manifest) -> bool:
    """Whether one parameter takes all that another does. A float takes any number."""
    if wide["kind"] != "scalar" or wide != {**narrow, "dtype": wide["dtype"]}:
        return wide == narrow
    dtypes = DType(wide["dtype"]), DType(narrow["dtype"])
    if any(dtype.is_float for dtype in dtypes):
        return dtypes[0].is_float
    outer, inner = (range(2) if dtype is DType.BOOL else integer_range(dtype) for dtype in dtypes)
    return inner[0] in outer and inner[-1] in outer


def _assumes_no_more(wide: Manifest, narrow: Manifest) -> bool:
    given = _assumptions(narrow)
    return all(any(_implies(each, wanted) for each in given) for wanted in _assumptions(wide))


def _assumptions(manifest: Manifest) -> list[Assumption]:
    return [Assumption(*(row[key] for key in Assumption._fields)) for row in manifest["contract"]]


def _implies(given: Assumption, wanted: Assumption) -> bool:
    if (given.kind, wanted.kind) == ("small", "near"):
        # Not strictly, but a build that relies on `near` was made for the large tensors.
        return (given.tensor, given.part) == (wanted.tensor, wanted.part)
    return given.implies(wanted)


def differing_constants(manifests: Sequence[Manifest]) -> list[str]:
    """The constants that a grid may depend on, and that are not the same in all of the builds."""
    names = dict.fromkeys(name for manifest in manifests for name in manifest["constants"])
    values = {name: [manifest["constants"].get(name) for manifest in manifests] for name in names}
    return [
        name
        for name, found in values.items()
        if any(value != found[0] for value in found)
        and not all(isinstance(value, str) for value in found)
    ]
