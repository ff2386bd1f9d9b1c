"""From a kernel's machine code to its profile."""

from __future__ import annotations

from collections.abc import Iterator

from rocke.catalog.target import ArchTarget, processor_of
from rocke.catalog.timing import Timing, timing_of
from rocke.errors import InputError
from rocke.integers import ceil_div
from rocke.timing.assembly import Listing, Needs
from rocke.timing.compute_unit import ComputeUnit
from rocke.timing.loops import Flow
from rocke.timing.profile import Profile, Stall
from rocke.timing.steady_state import Blame, SteadyState, spans_between, steady_state
from rocke.timing.steps import Traces, trace
from rocke.timing.timeline import Row, Stretch
from rocke.toolchain.code_object import KernelInfo
from rocke.toolchain.occupancy_model import occupancy_limits
from rocke.validation import positive_integer

_MAX_THREADS = 1024


def require_timing(target: ArchTarget) -> Timing:
    timing = timing_of(target)
    if timing is None:
        raise InputError(
            f"there is no timing model for {target.gfx}: it reads AMD machine code, and the driver"
            " makes NVIDIA's from PTX",
            fix="compile for an AMD target, or time the kernel on its GPU",
        )
    return timing


def profile_of(
    listing: Listing,
    target: ArchTarget,
    *,
    workgroups: int | None = None,
    timing: Timing | None = None,
) -> Profile:
    """`workgroups` share the compute unit; as many as fit, unless it is given."""
    timing, needs = timing or require_timing(target), listing.needs
    _check_needs(needs, target)
    waves = ceil_div(needs.threads, target.wave_size)
    flow = Flow(listing.program)
    traces = trace(flow, target, timing, waves)
    notes = list(_notes(listing, flow, traces))
    if traces.lds_bytes > needs.lds_bytes:
        needs = needs._replace(lds_bytes=traces.lds_bytes)
        notes.append(
            f"The kernel gets LDS at launch. Its addresses reach {traces.lds_bytes} bytes, which"
            " stands for the size."
        )
    fitting = _fitting_workgroups(needs, target)
    resident = fitting if workgroups is None else positive_integer(workgroups, "workgroups")
    if resident > fitting:
        raise InputError(
            f"{resident} workgroups of {listing.name} do not fit on a compute unit",
            fix=f"give at most {fitting}",
        )
    unit = ComputeUnit(timing, target.simds_per_cu, traces.waves, resident, needs.lds_bytes)
    steady = steady_state(unit)
    unchecked = (
        f"Figures for {processor_of(target)} rest on documented and assumed constants, with no"
        " measured ladder."
    )
    return Profile(
        title=f"{listing.name} on {processor_of(target)}",
        cycles=steady.cycles,
        matrix_cycles=steady.matrix_cycles,
        waves=waves,
        workgroups=resident,
        stalls=[_stall(listing, blame, cycles) for blame, cycles in steady.stalls.items()],
        notes=[timing.ladder or unchecked, *notes],
        rows=list(_rows(unit, steady)),
    )


def _check_needs(needs: Needs, target: ArchTarget) -> None:
    if not 0 < needs.threads <= _MAX_THREADS:
        raise InputError(
            f"the workgroup has {needs.threads or 'an unknown number of'} threads",
            fix=f"give its waves, at most {_MAX_THREADS // target.wave_size}",
        )
    if needs.wave_size not in (0, target.wave_size):
        raise InputError(
            f"the kernel has waves of {needs.wave_size} lanes, and the model of {target.gfx} has"
            f" {target.wave_size}",
            fix=f"compile it for wave{target.wave_size}",
        )
    if needs.lds_bytes > target.lds_bytes:
        raise InputError(
            f"the kernel has {needs.lds_bytes} bytes of LDS, and {target.gfx} allows"
            f" {target.lds_bytes}",
            fix="check the target and the size",
        )


def _fitting_workgroups(needs: Needs, target: ArchTarget) -> int:
    if not needs.vgprs:
        return 1
    kernel = KernelInfo(
        name="",
        symbol="",
        arguments=(),
        kernarg_bytes=0,
        vgprs=needs.vgprs,
        agprs=0,
        sgprs=needs.sgprs,
        lds_bytes=needs.lds_bytes,
        scratch_bytes=0,
        vgpr_spills=0,
        sgpr_spills=0,
        wave_size=target.wave_size,
        max_threads=needs.threads,
    )
    slots = min(occupancy_limits(kernel, target).values()) * target.simds_per_cu
    by_lds = target.lds_bytes_per_cu // max(needs.lds_bytes, 1)
    return max(min(slots // ceil_div(needs.threads, target.wave_size), by_lds), 1)


def _notes(listing: Listing, flow: Flow, traces: Traces) -> Iterator[str]:
    def lines(positions: set[int]) -> str:
        numbers = sorted(listing.program.lines[position] + 1 for position in positions)
        more = f" and {len(numbers) - 3} more" if len(numbers) > 3 else ""
        return f"(assembly line {', '.join(map(str, numbers[:3]))}{more})"

    if traces.loop.is_whole_kernel:
        fact = "No loop has matrix instructions" if flow.loops else "The kernel has no loop"
        yield f"{fact}, so an iteration is a whole workgroup, less its launch."
    if not traces.multiplies:
        yield "There is no matrix instruction, so the stalls are all of one wave's time."
    if traces.conflicts:
        yield f"LDS accesses have bank conflicts {lines(traces.conflicts)}."
    if traces.has_indices:
        yield "Addresses depend on loaded indices. They count as distinct and inside the tensor."
    if traces.unknown_addresses:
        yield (
            f"Some addresses are unknown {lines(traces.unknown_addresses)}. They count as"
            " contiguous and free of conflicts, and a tensor copy of unknown size as empty."
        )
    if traces.guessed_branches:
        yield (
            f"Data decides a branch {lines(traces.guessed_branches)}. The side with more matrix"
            " instructions and loads is taken, or else the shorter."
        )
    if traces.has_long_inner_loop:
        yield "An inner loop was cut short, so an iteration is longer than this."


def _stall(listing: Listing, blame: Blame, cycles: float) -> Stall:
    if blame.position is None or blame.origin is None:
        return Stall(blame.cause.value, cycles, None, "", 0)
    program = listing.program
    return Stall(
        cause=blame.cause.value,
        cycles=cycles,
        at=listing.places[blame.origin],
        instruction=program.instructions[blame.position].text,
        assembly_line=program.lines[blame.position] + 1,
    )


def _rows(unit: ComputeUnit, steady: SteadyState) -> Iterator[Row]:
    start, stop = steady.shown
    for number, simd in enumerate(unit.simds):
        runs = [run for run in simd.runs if run.stop > start and run.start < stop]
        busy = [
            Stretch(max(run.start, start) - start, min(run.stop, stop) - start, None)
            for run in runs
        ]
        yield Row(f"SIMD {number} matrix", busy, stop - start)
        for wave in unit.waves:
            if wave.simd is simd:
                stretches = [
                    Stretch(begin - start, end - start, span.cause)
                    for span, begin, end in spans_between(wave, start, stop)
                ]
                yield Row(f"  wave {wave.number}", stretches, stop - start)
