"""sm_90's stmatrix and tensor stores, each check with a planted fault."""

import numpy as np
import pytest
from sim.ptx_harness import PROXY_FENCE, aligned, edited, fault, run
from sim.test_ptx_copies import WAVE_BARRIER, tensor_map, when

STORE = "ptx cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$0, {$1, $2}], [$3]; |"
COMMIT = "ptx cp.async.bulk.commit_group; |"
AWAIT_READS = "ptx cp.async.bulk.wait_group.read 0; |"
OVERWRITE = "store i32 0, L @lds"


def matrices(count=4, modifier="", then=""):
    """Lane l addresses row l and holds the halves 8 * l and up. Lane 0 stores the rows."""
    words = "\n".join(f"%w{n} = add i32 %halves, {(2 * n + 1) << 16 | 2 * n}" for n in range(count))
    registers = ", ".join(f"${n + 1}" for n in range(count))
    opcode = f"stmatrix.sync.aligned.m8n8.x{count}{modifier}.shared.b16"
    values = ", ".join(f"i32 %w{n}" for n in range(count))
    return f"""%halves = mul i32 %t, {8 << 16 | 8}
        {words}
        %offset = shl i32 %t, 4
        %row = add i32 %lds, %offset
        ptx {opcode} [$0], {{{registers}}}; | i32 %row, {values} ; 1
        {PROXY_FENCE}
        {WAVE_BARRIER}
        %first = icmp eq i32 %t, 0
        {when("%first", "start", f"{STORE} ptr %map, i32 8, i32 2, i32 %lds ; 2")}
        {COMMIT}
        {AWAIT_READS}
        {then}"""


def launch(count=4, columns=16):
    out = aligned(np.zeros((31, 24), np.uint16))
    return {"lds": 512, "map": tensor_map(out[:, :columns], (8, 8 * count)), "out": out}


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("modifier", ["", ".trans"])
def test_matrices_reach_the_tensor_up_to_its_edge(count, modifier):
    run(matrices(count, modifier), **(arguments := launch(count)))
    expected = np.zeros((34, 24), np.uint16)
    for lane, register, half in np.ndindex(32, count, 2):
        row, column = lane // 4, lane % 4 * 2 + half
        row, column = (column, row) if modifier else (row, column)
        expected[2 + 8 * register + row, 8 + column] = 8 * lane + 2 * register + half
    assert np.array_equal(arguments["out"], expected[:31])


def test_a_buffer_is_free_once_its_reads_are_awaited_and_published():
    body = matrices(then=f"{WAVE_BARRIER} ; 3\n{OVERWRITE}")
    run(body, **launch())
    for edits in [
        (f"{WAVE_BARRIER} ; 3", ""),
        ("read 0;", "read 1;"),
        (COMMIT, ""),
        (AWAIT_READS, "%other = xor i1 %first, true\n" + when("%other", "wait", AWAIT_READS)),
    ]:
        assert "races with the tensor store by wave 0 at k.py:2" in fault(
            edited(body, *edits), **launch()
        )


def test_a_store_lands_only_at_a_wait_for_its_writes():
    copy = "%at = getelementptr i16, G %out, i32 57\n%x = load i16, G %at\nstore i16 %x, G %out"
    for wait, seen in [("wait_group.read", 0), ("wait_group", 1)]:
        run(edited(matrices(then=copy), "wait_group.read", wait), **(arguments := launch()))
        assert arguments["out"][0, 0] == seen


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ((PROXY_FENCE, ""), "has no proxy fence after the store by wave 0 at k.py:1"),
        ((WAVE_BARRIER, ""), "races with the write by wave 0 at k.py:1"),
        ((AWAIT_READS, ""), "may still be reading LDS when the workgroup ends"),
        (("i32 8, i32 2", "i32 8, i32 -2"), "cannot start at the coordinate -2"),
        (("i32 8, i32 2", "i32 4, i32 2"), "inner coordinate 4 is not at a multiple of 16 bytes"),
        (("%t, 4", "%t, 3"), "8 past the alignment of 16"),
    ],
)
def test_planted_faults_around_one_store(edits, complaint):
    assert complaint in fault(edited(matrices(), *edits), **launch())


def test_a_row_may_not_end_inside_16_bytes():
    assert "rows of 26 bytes end inside 16 bytes" in fault(matrices(), **launch(columns=13))
