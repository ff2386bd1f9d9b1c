import pytest

from rocke.library.matmul.api import forget_plans


@pytest.fixture(autouse=True)
def no_tuning_table(monkeypatch):
    monkeypatch.setenv("ROCKE_TUNING_TABLE", "")
    forget_plans()
