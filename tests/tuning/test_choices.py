"""The file of choices: who reuses it, who does not, and what a bad one gives."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tuning import kernels
from tuning.kernels import blocks_of, chosen

import rocke as rk
from rocke.jit.tuning import choices

HERE = Path(__file__).parent
X = rk.spec("fp32", (1000,))


def test_another_kernel_object_builds_only_the_stored_choice(stored, jobs):
    first = rk.kernel(kernels.double).tuned(BLOCK=[64, 128]).compile(X, X, target="gfx942")
    loser = 192 - chosen(first)["BLOCK"]
    document = json.loads(stored.path.read_text())
    document["choices"][0]["choice"] = f"BLOCK={loser}"
    stored.path.write_text(json.dumps(document))
    jobs.clear()
    x, again = np.ones(900, "f4"), rk.kernel(kernels.double).tuned(BLOCK=[128, 64])
    assert chosen(again[blocks_of(900)](x, x, target="gfx942")) == {"BLOCK": loser}
    assert not jobs


def test_an_edit_other_candidates_or_another_target_tune_again(stored):
    factor = 2

    @rk.kernel
    def scale(x, BLOCK: rk.Const):
        rk.store(x, 0, rk.load(x, 0, BLOCK) * factor)

    tuned = scale.tuned(BLOCK=[64, 128])
    tuned.compile(X, target="sm_90")
    factor = 3
    tuned.compile(X, target="sm_90")
    scale.tuned(BLOCK=[64, 128, 256]).compile(X, target="sm_90")
    tuned.compile(X, target="gfx942")
    assert len(stored.entries()) == 4


def test_a_file_of_format_1_is_still_used(tmp_path, jobs):
    table = shutil.copy(HERE / "choices_1.json", tmp_path)
    tuned = rk.load_kernel(HERE / "double.rk").tuned(waves=[1, 2, 4], table=table)
    assert "waves=2" in tuned.compile(X, X, target="gfx942").ir and not jobs
    assert Path(table).read_text() == (HERE / "choices_1.json").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1, "choi', "not JSON.*\n.*delete it"),
        ('{"format": 2, "tuned": []}', "of format 2.*\n.*upgrade rocke"),
        ('{"format": 1, "choices": [{"kernel": 1}]}', "entry 1: kernel must be a string"),
        ("[]", "must be a table"),
    ],
)
def test_a_bad_file_is_refused_before_the_work_and_kept(tmp_path, text, message, jobs):
    (table := tmp_path / "bad.json").write_text(text)
    with pytest.raises(rk.InputError, match=f"bad.json: .*{message}"):
        rk.kernel(kernels.double).tuned(BLOCK=[64, 128], table=table).compile(X, X, target="sm_90")
    assert table.read_text() == text and not jobs


def test_a_file_that_cannot_be_written_is_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    tuned = rk.kernel(kernels.double).tuned(BLOCK=[64, 128], table=tmp_path / "file" / "t.json")
    with pytest.warns(rk.PerformanceWarning, match="tune again: cannot write") as caught:
        tuned.compile(X, X, target="sm_90")
    assert caught[0].filename == __file__


def test_simultaneous_writers_lose_no_entry(stored):
    """The lock belongs to an open folder, so threads contend for it as processes do."""
    keys = [choices.Key("k", str(number), "gfx942", "", "", False) for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: choices.record(stored.path, key, choices.Entry("", {})), keys))
    assert set(choices.read(stored.path)) == set(keys)
    assert list(stored.path.parent.iterdir()) == [stored.path]
