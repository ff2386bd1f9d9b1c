"""Worker processes under threads, forks, crashes and every way in which a parent can end."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import llvmlite
import pytest

from rocke.catalog import ArchTarget
from rocke.errors import CompileError
from rocke.toolchain import read_code_object, workers
from rocke.toolchain.builtin import BuiltinToolchain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="watches processes through /proc")

PRELUDE = """
    import os, sys
    from hashlib import sha256
    from rocke.catalog import ArchTarget
    from rocke.toolchain import select
    target = ArchTarget.from_gfx("gfx90a")
    toolchain = select(None, target)
    def process_ids(pool):
        return [worker.process.pid for worker in pool._workers]
    def digest():
        return sha256(toolchain.build(sys.argv[1], target)).hexdigest()
"""
# Far more work than any test waits for.
ENDLESS = "".join(f"define amdgpu_kernel void @k{n}() {{ ret void }}\n" for n in range(200_000))


def process_ids(pool):
    return [worker.process.pid for worker in pool._workers]


def process_fields(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["Z"]


def has_ended(pid):
    return process_fields(pid)[0] == "Z"


def wait_until(condition):
    deadline = time.monotonic() + 20  # only so that a failure ends
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_until_compiling(pid):
    def ticks():
        return int(process_fields(pid)[11])

    start = ticks()
    wait_until(lambda: ticks() > start + 10)


@pytest.fixture
def fresh():
    toolchain = BuiltinToolchain()
    yield toolchain
    toolchain.pool.close()


def test_bytes_depend_on_nothing_but_the_input(builtin, sources, gfx90a, run_python, tmp_path):
    builtin.build(sources["tables"], gfx90a)  # this worker has a past; the script's is warmed up
    expected = sha256(builtin.build(sources["reverse"], gfx90a)).hexdigest()
    (tmp_path / "llvm_service.py").write_text("raise SystemExit('the wrong module')")
    script = f"""{PRELUDE}
    toolchain.prepare(target)
    print(digest())
    assert "llvmlite.binding" not in sys.modules
    assert "libllvmlite" not in open("/proc/self/maps").read()
    """
    output = run_python(script, sources["reverse"], cwd=tmp_path, env={"PYTHONHASHSEED": "7"})
    assert output.strip() == expected


def test_llvmlite_from_sys_path_and_a_deleted_folder(hsaco, sources, run_python, tmp_path):
    script = f"""
    import os, sys
    sys.path.append(sys.argv[2])
    os.rmdir(os.getcwd()){PRELUDE}
    print(digest())
    """
    packages = Path(llvmlite.__file__).parents[1]
    output = run_python(script, sources["reverse"], packages, flags=["-S"], cwd=tmp_path)
    assert output.strip() == sha256(hsaco).hexdigest()


def test_eight_threads_get_their_own_answers(fresh, sources):
    def build(number):
        target = ArchTarget.from_gfx(("gfx90a", "gfx1201")[number % 2])
        text = sources["reverse"].replace("@reverse", f"@k{number}")
        if number == 5:
            with pytest.raises(CompileError, match="local memory"):
                fresh.build(text.replace("256 x", "25600 x"), target)
        built = read_code_object(fresh.build(text, target))
        assert (built.target_id, built.kernels[0].name) == (target.gfx, f"k{number}")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(build, range(24)))
    assert len(process_ids(fresh.pool)) <= min(os.cpu_count(), workers.MAX_WORKERS)


def test_a_long_build_blocks_no_other_and_its_crash_is_an_error(
    sources, gfx90a, hsaco, monkeypatch
):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    toolchain = BuiltinToolchain()
    toolchain.build(sources["reverse"], gfx90a)
    (busy,) = process_ids(toolchain.pool)
    with ThreadPoolExecutor(1) as thread:
        long_build = thread.submit(toolchain.build, ENDLESS, gfx90a)
        try:
            wait_until_compiling(busy)
            assert toolchain.build(sources["reverse"], gfx90a) == hsaco
        finally:
            os.kill(busy, signal.SIGSEGV)
        with pytest.raises(CompileError, match="Segmentation fault"):
            long_build.result()
    toolchain.pool.close()


def test_a_worker_that_died_idle_is_replaced(fresh, sources, gfx90a, hsaco):
    fresh.prepare()
    (worker,) = process_ids(fresh.pool)
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert fresh.build(sources["reverse"], gfx90a) == hsaco


def test_a_library_that_does_not_load_says_why():
    with pytest.raises(CompileError, match=r"/no/such\.so: cannot open shared object"):
        workers.WorkerPool("llvm_service", "/no/such.so").call("failed", text=bytes(1 << 20))


def test_an_interrupted_build_leaves_no_stale_reply(fresh, sources, gfx90a, hsaco):
    fresh.build(sources["reverse"], gfx90a)
    (worker,) = process_ids(fresh.pool)

    def interrupt():
        wait_until_compiling(worker)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as thread, pytest.raises(KeyboardInterrupt):
            thread.submit(interrupt)
            fresh.build(ENDLESS, gfx90a)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert has_ended(worker)
    assert fresh.build(sources["reverse"], gfx90a) == hsaco


def test_after_a_fork_both_sides_compile(hsaco, sources, run_python):
    script = f"""{PRELUDE}
    print(digest(), *process_ids(toolchain.pool), flush=True)
    if os.fork():
        os.wait()
    print(digest(), *process_ids(toolchain.pool), flush=True)
    """
    output = run_python(script, sources["reverse"], flags=["-W", "error"])
    before, child, after = (line.split() for line in output.splitlines())
    assert before == after
    assert child[0] == after[0] == sha256(hsaco).hexdigest()
    assert child[1] != after[1]
    assert has_ended(child[1])
    assert has_ended(after[1])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_no_worker_outlives_its_parent(sources, start_python, tmp_path, ending):
    (tmp_path / "endless.ll").write_text(ENDLESS)
    script = f"""{PRELUDE}
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    digest()
    if not os.fork():  # a child that stays must not keep the worker alive
        sys.stdin.read()
        os._exit(0)
    print(*process_ids(toolchain.pool), flush=True)
    toolchain.build(open("endless.ll").read(), target)
    """
    parent = start_python(script, sources["reverse"], cwd=tmp_path)
    worker = int(parent.stdout.readline())
    try:
        wait_until_compiling(worker)
        parent.send_signal(ending)
        parent.wait()
        wait_until(lambda: has_ended(worker))
    finally:
        if not has_ended(worker):
            os.kill(worker, signal.SIGKILL)
