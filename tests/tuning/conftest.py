import json

import pytest
from runtime.conftest import (
    checks as checks,
    install as install,
    ones as ones,
    stand_in as stand_in,
    torch as torch,
    torch_stream as torch_stream,
)

from rocke.jit.tuning import cold_timer, trials


class Stored:
    """The file that tuned kernels use by default."""

    def __init__(self, path):
        self.path = path

    def entries(self):
        return json.loads(self.path.read_text())["choices"] if self.path.exists() else []


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKE_TUNING_TABLE", str(tmp_path / "tables" / "tuning.toml"))
    return Stored(tmp_path / "tables" / "tuning.kernels.json")


@pytest.fixture
def small_flush(monkeypatch):
    monkeypatch.setattr(cold_timer, "FLUSH_BYTES", 1 << 16)
    monkeypatch.setattr(cold_timer.cold_timer.__wrapped__, "__defaults__", (3,))


@pytest.fixture
def jobs(monkeypatch):
    """Grows with each candidate that goes to an executor."""
    done, job = [], trials._job
    monkeypatch.setattr(trials, "_job", lambda *args: done.append(args) or job(*args))
    return done
