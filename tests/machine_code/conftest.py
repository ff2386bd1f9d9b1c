import pytest


@pytest.fixture(autouse=True)
def builtin_toolchain(monkeypatch):
    """So that no test here depends on which clang is installed, unless it asks for one."""
    monkeypatch.setenv("ROCKE_TOOLCHAIN", "builtin")
