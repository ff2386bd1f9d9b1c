"""A kernel before it is compiled: the ways to make one, to compile it and to launch it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from rocke.errors import ContractError, InputError, RockeError
from rocke.files import StrPath, read_text
from rocke.formats.torch_state import is_under_dynamo
from rocke.ir import limits
from rocke.jit.built import BuiltKernel
from rocke.jit.definitions import Definition, IRDefinition, PythonDefinition
from rocke.jit.keys import KeyedByIdentity, constant_key, option_key
from rocke.jit.variants import TracedKernel, Variants, divisors
from rocke.runtime.families import Family
from rocke.runtime.launch import Grid, Repeat
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.signatures import layout_signature, signatures
from rocke.toolchain.selection import chosen_in_environment

if TYPE_CHECKING:
    from rocke.jit.tuning.tuner import Tuner
    from rocke.runtime.gpu.repeats import Repeater


class _KnownLaunch(NamedTuple):
    repeat: Repeat
    traced: TracedKernel
    built: BuiltKernel


class _KnownFamily(NamedTuple):
    traced: TracedKernel
    family: Family[tuple[Repeater, BuiltKernel]]


class Kernel(KeyedByIdentity):
    """Made by `@kernel`, `parse_kernel`, `load_kernel`, a `Builder` or `tuned`."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._source = getattr(definition, "source", None)  # Lets other kernels call this one.
        self._variants = Variants(definition)
        self._tuner: Tuner | None = None
        self._untuned: Kernel | None = None
        self._repeats = LaunchCache[_KnownLaunch]()
        self._families = LaunchCache[_KnownFamily]()
        constants = definition.constant_names
        self._run_time_names = frozenset(definition.names) - frozenset(constants)
        self._first_constant = min(
            map(definition.names.index, constants), default=len(definition.names)
        )

    def __repr__(self) -> str:
        return f"<kernel {self._definition.name}>"

    def __reduce__(self) -> Any:
        """Pickle stored IR as its text, and a Python kernel by name, as a function is."""
        if self._tuner and not self._is_found_by_name():
            return _tuned, (self._untuned, self._tuner.space.keywords())
        if isinstance(self._definition, IRDefinition):
            from rocke.ir.printer import print_module

            return parse_kernel, (print_module(self._definition.stored),)
        return vars(self)["__qualname__"]

    def _is_found_by_name(self) -> bool:
        module = sys.modules.get(self.__module__)
        return getattr(module, vars(self).get("__qualname__", ""), None) is self

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Only another kernel may call a kernel. It is then inlined."""
        name = self._definition.name
        raise ContractError(
            f"{name} was called without a grid", fix=f"launch it as {name}[grid](...)"
        )

    def compile(self, *args: Any, **keywords: Any) -> BuiltKernel:
        """Build for arguments like these, which may be arrays, numbers or specs.

        Keywords are the kernel's own parameters, and then `target`, `waves`, `stages`,
        `waves_per_eu`, `line_tables`, `debug` and `toolchain`. Options that are left out are chosen
        to fit. `device` may stand for its GPU's target.
        """
        if is_under_dynamo():
            from rocke.runtime.untraced import untraced

            return cast(BuiltKernel, untraced(self.compile, *args, **keywords))
        variants = self._variants
        run_options = variants.pop_options(keywords, ("device",))
        if self._tuner:
            keywords |= self._tuner.choose(None, args, keywords, run_options).settings
        request = variants.request(args, keywords, run_options.get("device"))
        if self._tuner:  # which has built it
            built = variants.cached_build(request, variants.cached_trace(request))
        else:
            built = variants.new_build(request)
        built._warn_if_slow()
        return built

    def tuned(self, /, **candidates: Any) -> Kernel:
        """A kernel that picks among all combinations of these lists, for each class of shapes.

        Each list is for a constant, or for `waves`, `stages` or `waves_per_eu`. A GPU times the
        candidates; without one, a model ranks them. `table` names the file that keeps the choices,
        `executor` is where candidates compile, and `progress=False` hides the bar.
        """
        from rocke.jit.tuning.candidates import Space
        from rocke.jit.tuning.tuner import Tuner

        space = self._tuner.space if self._tuner else Space()
        result = Kernel(self._definition)
        if self._source:
            update_wrapper(result, self._source.function, updated=())
        result._untuned = self._untuned or self
        result._variants = self._variants
        space = space.extended(self._definition, candidates)
        result._tuner = Tuner(self._definition, self._variants, space)
        return result

    def __getitem__(self, grid: Grid) -> Callable[..., BuiltKernel]:
        """`kernel[grid](*args, ...)` compiles if it must, and runs. It takes `run`'s options."""
        return partial(self._launch, grid)

    def _launch(self, grid: Grid, /, *args: Any, **keywords: Any) -> BuiltKernel:
        """Repeat a known launch, or else compile and check. The key is built inline, for speed."""
        if is_under_dynamo():
            from rocke.runtime.untraced import untraced

            return cast(BuiltKernel, untraced(self._launch, grid, *args, **keywords))
        run_time = values = args
        settings: list[Any] = [chosen_in_environment()]
        if len(args) > self._first_constant:
            run_time = self._without_constants(args, settings)
        if keywords:
            values += tuple(keywords.values())
            for name, value in keywords.items():
                if name in self._run_time_names:
                    run_time += (value,)
                    settings.append(name)
                elif type(value) is int or value is None:
                    settings += name, value
                elif type(value) is bool:  # which equals an int
                    settings += name, "true" if value else "false"
                elif name in self._definition.names:
                    settings += name, constant_key(value, name)
                else:
                    settings += name, option_key(value)
        if tuner := self._tuner:
            settings.append(tuner.grid_key(grid))
        exact = signatures(run_time)
        entry = self._repeats.entry(*exact, *settings)
        if entry.value:
            repeat, traced, built = entry.value
            if traced.watches.hold():
                repeat(grid, values)
                return built

        if tuner:
            settings += tuner.quick_class(run_time, exact)
        families = self._families.entry(*map(layout_signature, exact), *settings)
        if families.value and families.value.traced.watches.hold():
            traced, family = families.value
            if sibling := family.entry(values).value:
                repeater, built = sibling
                repeat = repeater.repeat(values)
                entry.value = _KnownLaunch(repeat, traced, built)
                repeat(grid, values)
                return built
        return self._first_launch(grid, args, keywords, entry, families)

    def _first_launch(
        self,
        grid: Grid,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        entry: CacheEntry[_KnownLaunch],
        families: CacheEntry[_KnownFamily],
    ) -> BuiltKernel:
        """Find or compile the variant, check and launch, and fill the entries."""
        values = *args, *keywords.values()
        names = [*self._definition.names[: len(args)], *keywords]
        positions = {name: position for position, name in enumerate(names)}
        variants = self._variants
        run_options = variants.pop_options(keywords, ("device", "emitter"))
        can_repeat = serves_family = True
        if self._tuner:
            chosen, can_repeat, serves_family = self._tuner.choose(
                grid, args, keywords, run_options, entry
            )
            keywords |= chosen
        request = variants.request(args, keywords, run_options.get("device"))
        traced = variants.cached_trace(request)
        built = variants.cached_build(request, traced)
        built._warn_if_slow(stacklevel=4)
        arguments = list(request.call.arguments.values())
        repeater = built._launch(grid, arguments, values, positions, **run_options)
        if repeater is None or not can_repeat:
            return built
        entry.value = _KnownLaunch(repeater.repeat(values), traced, built)
        if repeater.takes_any_i32 and serves_family:
            known = families.value
            if known is None or known.traced is not traced:
                known = _KnownFamily(traced, Family(divisors(request, traced), positions))
            known.family.entry(values).value = repeater, built
            families.value = known
        return built

    def _without_constants(self, args: Sequence[Any], settings: list[Any]) -> tuple[Any, ...]:
        """The run-time values among positional arguments. The others' keys go to `settings`."""
        settings.append(("positional", len(args)))
        run_time = []
        for name, value in zip(self._definition.names, args, strict=False):
            if name in self._run_time_names:
                run_time.append(value)
            else:
                settings.append(constant_key(value, name))
        return tuple(run_time)


def _tuned(untuned: Kernel, keywords: dict[str, Any]) -> Kernel:
    return untuned.tuned(**keywords)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a function as a kernel. Other kernels may call it too."""
    if not isinstance(function, FunctionType):
        raise InputError(f"@rk.kernel takes a function, not {function!r}", fix="put it above a def")
    result = Kernel(PythonDefinition(function))
    update_wrapper(result, function, updated=())
    return result


def parse_kernel(text: str, name: str = "<text>") -> Kernel:
    """The kernel in `.rk` text. `name` stands for the file in errors."""
    from rocke.ir.parser import parse_module

    return Kernel(IRDefinition(parse_module(text, name)))


def load_kernel(path: StrPath) -> Kernel:
    """The kernel in a `.rk` file."""
    try:
        return parse_kernel(read_text(path, limits.MAX_SOURCE_BYTES), os.fspath(path))
    except RockeError:
        from rocke.jit.saved import refuse_as_source

        refuse_as_source(path)
        raise
