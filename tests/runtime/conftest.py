import pytest
from runtime.stand_ins import StandIn, gpu_tensor, stand_in_library
from system_tools import python_package

from rocke.runtime.contract import Contract
from rocke.runtime.gpu import cuda, devices, hip


@pytest.fixture
def install(monkeypatch, tmp_path, tmp_path_factory):
    """Makes a stand-in the machine's only GPU runtime."""

    def install(kind):
        built = stand_in_library(kind, tmp_path_factory.getbasetemp())
        stand_in = install.kept_alive = StandIn(kind, built, tmp_path)  # C holds its callbacks
        monkeypatch.setattr(devices, "_drivers", {})
        for driver in (cuda.CudaDriver, hip.HipDriver):
            path = stand_in.path if driver.kind == kind else str(tmp_path / "absent.so")
            monkeypatch.setattr(driver, "library_paths", lambda _, path=path: [path])
        return stand_in

    return install


@pytest.fixture(params=["hip", "cuda"])
def stand_in(request, install):
    return install(request.param)


@pytest.fixture(scope="session")
def torch():
    return python_package("torch")


@pytest.fixture
def torch_stream(torch, stand_in, monkeypatch):
    """Makes torch a build for the stand-in. Holds its current stream, less the device's number."""
    stream = [0x7F00_0000_1000]
    monkeypatch.setattr(torch.version, "hip", "7.0" if stand_in.kind == "hip" else None)
    monkeypatch.setattr(
        torch._C, "_cuda_getCurrentRawStream", lambda index: stream[0] + index, raising=False
    )
    return stream


@pytest.fixture
def checks(monkeypatch):
    """Grows with each full check of a contract."""
    done, bind = [], Contract._bind
    monkeypatch.setattr(Contract, "_bind", lambda *args: done.append(1) or bind(*args))
    return done


@pytest.fixture
def ones(torch, torch_stream):
    return lambda *shape, index=0: gpu_tensor(torch.ones(shape), index)
