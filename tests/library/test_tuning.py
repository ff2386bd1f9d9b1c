"""Tuning tables, and sweeps on threads, processes, a Dask cluster and a stand-in GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from library.operands import assert_product, operand, pair
from runtime.conftest import install as install
from system_tools import missing

import rocke as rk
from rocke.jit.tuning import cold_timer
from rocke.library.matmul import candidate, tables
from rocke.library.tuning import verify
from rocke.runtime.gpu import devices

SAMPLE = Path(__file__).with_name("table_1.toml")
FIRST, SECOND = "native-32x32x256-w4-s2-split2-b:gfx950_shuffled", "native-64x16x128-w2-s3"
SMALL = ["native-16x16x128-w1-s2", "native-32x32x128-w4-s2", "native-32x32x128-w4-s2-stream3"]
ON_SIM = {"target": "gfx950", "device": "sim"}


@pytest.fixture
def table(tmp_path, monkeypatch):
    path = tmp_path / "tables" / "tuning.toml"
    path.parent.mkdir()
    monkeypatch.setenv("ROCKE_TUNING_TABLE", str(path))
    return path


def specs(m=20, n=64, k=512):
    return rk.spec("mxfp8", (m, k)), rk.spec("mxfp4", (n, k)).T


def chosen(*sizes, **keywords):
    return rk.plan_matmul(*specs(*sizes), **{"target": "gfx950", **keywords}).kernel


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_table_as_editors_save_it(table, encoding):
    table.write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    a, b = pair("mxfp8", "mxfp4", 20, 64, 512)
    plan = rk.plan_matmul(a, b, target="gfx950")
    assert plan.kernel == FIRST and f"{table}, measured at 7.25 us" in plan.explain()
    # The tabled kernel wants shuffled scales, and these are compact.
    assert_product(rk.matmul(a, b, target="gfx950"), a, b)


def test_an_entry_serves_only_its_own_problems(table):
    shutil.copy(SAMPLE, table)
    assert {chosen(16), chosen(33), chosen(out_dtype="bf16"), chosen(split_k=1)} == {SECOND}
    assert not {FIRST, SECOND} & {chosen(129), chosen(20, 65), chosen(target="gfx1250")}


def test_an_entry_takes_any_usual_spelling(table):
    text = SAMPLE.read_text().replace("fp32", "float32")
    for name in ('"gfx950"', '"mxfp4"', '"nt"'):
        text = text.replace(name, name.upper())
    table.write_text(text)
    assert chosen() == FIRST


def test_an_entry_for_an_unknown_target_warns_and_is_kept(table):
    table.write_text(SAMPLE.read_text().replace('"gfx950"', '"gfx905"', 1))
    with pytest.warns(UserWarning, match="tuning.toml: entry 1 .* unknown target 'gfx905'"):
        assert chosen() == SECOND
        tables.record(table, tables.read_table(SAMPLE)[0])
    assert "gfx905" in table.read_text()


def test_a_named_table_that_is_absent_is_explained(table):
    assert f"{table} does not exist" in rk.plan_matmul(*specs(), target="gfx950").explain()


def test_a_tabled_kernel_that_declines_gives_way(table):
    table.write_text(SAMPLE.read_text().replace("32x32x256-w4-s2", "256x256x512-w8-s4"))
    plan = rk.plan_matmul(*specs(), target="gfx950")
    assert plan.kernel == SECOND and "LDS" in plan.explain()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "tuning.toml: .* table of format 2, .* reads format 1"),
        ("format = 1", "", "tuning.toml: key 'format' is missing"),
        ("[17, 32]", "[17, 32", "tuning.toml: this is not TOML: .*line"),
        ("[17, 32]", "[32, 17]", r"entry 1: m is \[32, 17\]"),
        ("batch =", "bacth =", "entry 2: unknown key 'bacth'\n.*batch"),
        ("n = 64", "", "entry 1: key 'n' is missing"),
        (SECOND, "fast", "entry 2: 'fast' names no matmul kernel"),
        ("7.25", '"quick"', "entry 1: microseconds must be a number, not 'quick'"),
        ("mxfp4", "mxpf4", "entry 1: unknown format 'mxpf4'\n.*mxfp4"),
        ("fp32", "fp23", "entry 1: unknown dtype 'fp23'"),
        ('"nt"', '"nx"', "entry 1: form is 'nx'"),
        ("format = 1", 'format = "1"', "format must be an integer, not '1'"),
    ],
)
def test_a_bad_table_is_refused_by_name_and_left_alone(table, old, new, message):
    table.write_text(text := SAMPLE.read_text().replace(old, new))
    for call in (rk.plan_matmul, rk.autotune):
        with pytest.raises(rk.InputError, match=message):
            call(*specs(), **ON_SIM)
    assert table.read_text() == text


def test_without_a_gpu_the_model_ranks_and_says_so(table):
    a, b = pair("mxfp8", "mxfp4", 20, 64, 512)
    out = np.full((20, 64), 7, np.float32)
    rk.matmul(a, b, target="gfx950")
    unfit = "native-256x256x512-w8-s4"
    found = rk.autotune(a, b, out=out, c=out, candidates=[unfit, *SMALL], **ON_SIM)
    assert (out == 7).all() and not found.measured and "nothing was timed" in str(found)
    assert [trial.refusal is None for trial in found.trials] == [True, True, True, False]
    assert found.trials[2].kernel.endswith("stream3")
    assert found.trials[-1].kernel == unfit and "LDS" in found.trials[-1].refusal
    assert chosen(32) == found.kernel != chosen(33)
    assert "ranked by the model" in rk.plan_matmul(a, b, target="gfx950").explain()


def test_matmul_takes_up_a_new_entry_at_once(table, monkeypatch):
    ran, run = [], candidate.Candidate.run
    monkeypatch.setattr(
        candidate.Candidate, "run", lambda self, *args: (ran.append(self.config), run(self, *args))
    )
    a, b = pair("mxfp8", "mxfp4", 20, 64, 512)
    rk.matmul(a, b, target="gfx950")
    rk.autotune(a, b, candidates=SMALL[:1], **ON_SIM)
    rk.matmul(a, b, target="gfx950")
    assert str(ran[0]) != str(ran[-1]) == SMALL[0]


def test_a_model_never_ousts_a_measurement_and_other_entries_stay(table):
    shutil.copy(SAMPLE, table)
    assert "not saved" in str(rk.autotune(*specs(), candidates=SMALL[:1], **ON_SIM))
    rk.autotune(*specs(64), candidates=SMALL[:1], **ON_SIM)
    assert tables.read_table(table)[1:] == tables.read_table(SAMPLE)
    assert (chosen(), chosen(64)) == (FIRST, SMALL[0])


def test_the_default_sweep_starts_with_the_usual_choice_and_varies_the_tile():
    found = rk.autotune(*specs(40, 40, 128), candidates=5, **ON_SIM)
    assert found.kernel == chosen(40, 40, 128) and len(found.trials) == 5
    assert len({trial.kernel.rpartition("x")[0] for trial in found.trials}) > 2


@pytest.mark.parametrize("fault", ["last row", "scale"])
def test_a_candidate_with_a_wrong_result_is_out(fault, monkeypatch):
    run = candidate.Candidate.run

    def faulty(self, operands, device):
        if str(self.config) != SMALL[1]:
            return run(self, operands, device)
        if fault == "scale":
            scales = operands.b.scales.copy("K")
            scales[0, 0] += 1
            return run(self, operands._replace(b=operands.b._with(operands.b.data, scales)), device)
        kept = operands.out[-1].copy()
        run(self, operands, device)
        operands.out[-1] = kept
        return None

    monkeypatch.setattr(candidate.Candidate, "run", faulty)
    found = rk.autotune(*specs(), candidates=SMALL[:2], **ON_SIM)
    assert found.kernel == SMALL[0] and "its result is wrong" in found.trials[1].refusal
    with pytest.raises(rk.CompileError, match="every candidate is out"):
        rk.autotune(*specs(), candidates=SMALL[1], **ON_SIM)


@pytest.mark.parametrize(
    "keywords",
    [
        {"a": operand("bf16", (3, 70, 100))[:, :, 1:], "b": operand("i8", (99, 40))},
        {"a": operand("fp8_fp32_200", (40, 200)), "b": operand("scaled fp4", (20, 200)).T},
        {
            "a": rk.spec("nvfp4", (500, 256), scale_layout="gfx1250_k_tiled"),
            "b": rk.spec("nvfp4", (9, 48, 256)).mT,
            "offsets": rk.spec("i64", (10,)),
            "bias": rk.spec("bf16", (9, 48)),
            "alpha": 0.5,
            "out_dtype": "fp16",
        },
    ],
)
def test_the_check_makes_samples_for_any_problem(keywords):
    (trial,) = rk.autotune(**keywords, candidates=1, target="gfx1250", device="sim").trials
    assert trial.refusal is None


def test_a_dask_cluster_builds_and_this_process_does_not(table, monkeypatch):
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        missing("dask", "pip install 'dask[distributed]'")
    monkeypatch.delattr(candidate, "variant")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(table.parent)}
    local |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        with pytest.raises(rk.InputError, match=r"client.get_executor\(\)"):
            rk.autotune(*specs(), executor=client, **ON_SIM)
        a, b = pair("mxfp8", "mxfp4", 20, 64, 512)
        found = rk.autotune(a, b, candidates=SMALL, executor=client.get_executor(), **ON_SIM)
    assert [trial.refusal for trial in found.trials] == [None] * 3
    assert str(tables.read_table(table)[0].kernel) == found.kernel


def test_with_a_gpu_its_times_rank_and_its_size_is_tabled(table, install, monkeypatch):
    stand_in = install("hip")
    monkeypatch.setattr(cold_timer, "FLUSH_BYTES", 1 << 20)
    gpu, checked = devices.open_gpu("hip"), []
    # The stand-in runs nothing, so the real check rejects every kernel.
    names = ["native-16x16x32-w1-s2", "native-32x32x32-w4-s2-split2"]
    a, b = rk.spec("fp16", (32, 128)), rk.spec("fp16", (128, 32))
    with pytest.raises(rk.CompileError, match="its result is wrong"):
        rk.autotune(a, b, candidates=names)
    monkeypatch.setattr(verify, "check", lambda found, _, device, __: checked.append(device))
    stand_in.launches.clear()
    with ThreadPoolExecutor(1) as executor:
        found = rk.autotune(a, b, candidates=names[::-1], executor=executor)
    # Each of its launches takes 250 us, and split-K has two.
    assert found.trials == ((names[0], 250, None), (names[1], 500, None))
    assert sum(b"read_through" in launch.image for launch in stand_in.launches) == 2 * 25
    assert checked == ["hip"] * 2 and "timed on hip device 0" in str(found)
    (entry,) = tables.read_table(table)
    assert (entry.microseconds, entry.compute_units) == (250, gpu.compute_units)
    assert rk.plan_matmul(a, b, device="hip").kernel == names[0]


@pytest.mark.parametrize("kind", ["hip", "cuda"])
def test_a_flush_precedes_each_timed_run_and_is_not_timed(kind, install, monkeypatch):
    stand_in = install(kind)
    monkeypatch.setattr(cold_timer, "FLUSH_BYTES", 1 << 20)
    with cold_timer.cold_timer(devices.open_gpu((kind, 1)), repeats=3) as timer:
        stand_in.calls.clear()
        assert timer(lambda: stand_in.calls.append("work")) == 0
        order = ["work", *["launch on 1 in 0", "record in 0", "work", "record in 0"] * 3]
        assert stand_in.calls == order
        flush = stand_in.launches[0]
        assert (flush.numbers("Qi")[1] * 4, flush.grid[0] * 8192 * 4) == (1 << 20, 1 << 20)
    assert (stand_in["live_blocks"], stand_in["live_events"]) == (0, 0)


@pytest.mark.targets("gfx950", "gfx1201", "sm_90")
def test_the_flush_depends_on_every_word(target):
    tiles = np.ones((3, 8192), np.int32)
    tiles[1, -1] = cold_timer._RARE_SUM - 8191
    rk.kernel(cold_timer.read_through)[3](tiles.ravel(), target=target)
    assert np.argwhere(tiles == 0).tolist() == [[1, 0]]


@pytest.mark.gpu
@pytest.mark.targets()
def test_a_sweep_on_a_real_gpu(table, target, device):
    a, b = pair("bf16", "mxfp4", 16, 1024, 1024)
    found = rk.autotune(a, b, candidates=6, device=device)
    assert found.measured and not any("wrong" in (trial.refusal or "") for trial in found.trials)
    assert rk.plan_matmul(a, b, device=device).kernel == found.kernel
    assert_product(rk.matmul(a, b, device=device), a, b)
