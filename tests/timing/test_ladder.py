"""The model against efficiencies that AMD measured, on loops that Triton compiled.

`python benchmarks/ladder.py --store` refreshes their assembly.
"""

import json
import lzma
from functools import cache

import pytest

import rocke as rk
from benchmarks import ladder
from rocke.catalog.timing import timing_of
from rocke.timing.assembly import read_assembly
from rocke.timing.loops import Flow
from rocke.timing.steps import Kind, trace

RUNGS = {rung.name: rung for rung in ladder.RUNGS}
# Held out, and not refitted: docs/profile.md owns up to these.
KNOWN_ERRORS = {"gfx942-paced-conflicts": 10, "gfx942-paced-as-gfx950": 12}


@cache
def stored():
    return json.loads(lzma.decompress(ladder.STORED.read_bytes()))


def test_every_rung_is_near_its_measurement_and_in_order():
    figures = [(rung, ladder.modelled(rung, stored()[name])) for name, rung in RUNGS.items()]
    far = {
        rung.name: round(model, 1)
        for rung, model in figures
        if abs(model - rung.measured) > KNOWN_ERRORS.get(rung.name, ladder.TOLERANCE_POINTS)
    }
    assert (far, ladder.out_of_order(figures)) == ({}, [])


@pytest.mark.parametrize(
    ("name", "constants"),
    [("paced-128x128", {"in_flight_bytes": 1 << 20}), ("attention", {"packed_gap_cycles": 40})],
)
def test_a_wrong_constant_misses_a_rung(name, constants):
    model = ladder.modelled(RUNGS[name], stored()[name], **constants)
    assert abs(model - RUNGS[name].measured) > 5


@pytest.mark.parametrize(
    ("name", "counted"),
    [("gfx942-paced", 8), ("gfx942-paced-conflicts", 13.33), ("gfx942-ping-pong-conflicts", 14)],
)
def test_lds_cycles_are_those_that_the_hardware_counted(name, counted):
    """SQ_LDS_IDX_ACTIVE over SQ_INSTS_LDS, on an MI300X."""
    target, program = rk.ArchTarget.from_gfx("gfx942"), read_assembly(stored()[name]).program
    traces = trace(Flow(program), target, timing_of(target), RUNGS[name].design["waves"])
    steps = [step for wave in traces.waves for step in wave.iterations[0] if step.kind is Kind.LDS]
    assert sum(step.unit_cycles for step in steps) / len(steps) == pytest.approx(counted, abs=0.01)
    assert not traces.unknown_addresses
