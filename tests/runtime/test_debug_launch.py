"""Launches with `debug=True`, against stand-ins for the GPU runtimes."""

import numpy as np
import pytest
from runtime.stand_ins import InterfaceArray, array_at

import rocke as rk


@rk.kernel
def noisy(x):
    print("first", x[0])
    assert x[0] < 5, x[0]
    rk.store(x, 0, 1)


def play(launch):
    """Workgroup 3 prints 7, and fails."""
    addresses = launch.numbers("Qiq Qiq Qiq")[3::3]
    for number, address in enumerate(addresses, 1):
        array_at(address, np.int64, (7,), (8,))[:] = 6, number, 3, 0, 0, 0, 7


def test_the_logs_come_back(stand_in, capsys):
    x = InterfaceArray(np.zeros(4, np.int32))
    plain = noisy[4](x)
    stand_in.act = play
    for _ in range(2):
        with pytest.raises(rk.ContractError, match=r"\(3, 0, 0\): the assertion fails: 7"):
            noisy[4](x, debug=True)
        assert capsys.readouterr().out == "test_debug_launch.py:12: workgroup (3, 0, 0): first 7\n"
    assert [len(launch.arguments) for launch in stand_in.launches] == [3, 9, 9]
    assert "debug" not in plain.manifest["options"] and stand_in["live_blocks"] == 0


def test_a_graph_gets_the_code_that_traps(stand_in):
    x = InterfaceArray(np.zeros(4, np.int32), version=3, stream=0x1000)
    stand_in["capturing"] = 1
    with pytest.warns(UserWarning, match="print does nothing in a captured graph"):
        built = noisy[4](x, debug=True)
    assert len(stand_in.launches[0].arguments) == 3 and "trap" in built.isa
