import pytest
from system_tools import python_package


@pytest.fixture
def torch():
    torch = python_package("torch")
    yield torch
    if "_dynamo" in vars(torch):
        torch._dynamo.reset()


@pytest.fixture
def integers(torch, target, device, monkeypatch):
    """Makes tensors of small integers, whose products are exact, where the test is to run."""
    monkeypatch.setenv("ROCKE_TARGET", target)
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.half, grad=False):
        values = torch.randint(-3, 4, shape, generator=generator)
        return values.to("cpu" if device == "sim" else "cuda", dtype).requires_grad_(grad)

    return make
