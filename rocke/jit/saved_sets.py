"""Finds the saved builds that a path names: one build, a set's manifest, or a folder."""

from __future__ import annotations

import os
from pathlib import Path

from rocke.errors import InputError
from rocke.files import StrPath, checked_path
from rocke.jit.saved import SAVE_AGAIN, Saved, code_path, manifest_path, read_manifest, read_saved
from rocke.jit.variant_sets import launch_order
from rocke.validation import Table, located


def read_builds(path: StrPath) -> list[Saved]:
    """At least one, in the order in which a launch tries them."""
    given = checked_path(path)
    return _read_folder(given) if os.path.isdir(given) else _read_file(given)


def _read_file(path: Path) -> list[Saved]:
    manifest_at = manifest_path(path)
    manifest = read_manifest(manifest_at)
    if "variants" not in manifest:
        code_at = code_path(path, manifest) if path == manifest_at else path
        return [read_saved(code_at, manifest_at, manifest)]
    if path != manifest_at:
        raise InputError(
            f"{manifest_at} is not the manifest of {path}, but that of a set",
            fix=f"load {manifest_at}, or {SAVE_AGAIN}",
        )
    with located(f"{path} is damaged", fix=SAVE_AGAIN):
        entries = Table(manifest).tables("variants")
        listed = [(entry.get("code", str), entry.get("sha256", str)) for entry in entries]
        if not listed or any(name != Path(name).name or not name for name, _ in listed):
            raise InputError("it must list files that lie beside it")
    builds = []
    for name, digest in listed:
        code_at = path.parent / name
        own = manifest_path(code_at)
        saved = read_saved(code_at, own, read_manifest(own))
        if saved.manifest.get("sha256") != digest:
            raise InputError(f"{code_at} is not the build that {path} lists", fix=SAVE_AGAIN)
        builds.append(saved)
    return builds


def _read_folder(folder: Path) -> list[Saved]:
    """Its only set; or else its builds, if they are of one kernel and each has its own target."""
    found = {}
    for path in sorted(folder.glob("*.json")):
        has_code = any(os.path.exists(path.with_suffix(ending)) for ending in (".hsaco", ".ptx"))
        try:
            found[path] = read_manifest(path)
        except InputError:
            if has_code:
                raise
    sets = {path: _read_file(path) for path, manifest in found.items() if "variants" in manifest}
    listed = {saved.path.with_suffix(".json") for builds in sets.values() for saved in builds}
    singles = [path for path in found if path not in sets and path not in listed]
    if len(sets) == 1 and not singles:
        return next(iter(sets.values()))
    builds = [] if sets else [saved for path in singles for saved in _read_file(path)]
    manifests = [saved.manifest for saved in builds]
    kernels = {(saved.manifest["name"], *saved.parameters) for saved in builds}
    if len(kernels) == 1 and len({saved.target.target_id for saved in builds}) == len(builds):
        return [builds[position] for position in launch_order(manifests)]
    if not found:
        raise InputError(f"{folder} holds no saved build", fix="write one with `rocke compile -o`")
    names = ", ".join(path.name for path in [*sets, *singles])
    raise InputError(
        f"{folder} holds several builds that are not one set", fix=f"load one: {names}"
    )
