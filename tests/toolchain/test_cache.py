"""The disk cache gives a right result or a miss, whatever happens to it."""

import json
import os
import signal
import tempfile
from hashlib import sha256
from pathlib import Path

import platformdirs
import pytest

from rocke.cache import DiskCache
from rocke.cli.main import main
from rocke.errors import InputError

PARTS = {"hsaco": bytes(range(256)), "größe": b"{}", "": b""}


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("ROCKE_CACHE_DIR", raising=False)
    monkeypatch.delenv("ROCKE_CACHE_BYTES", raising=False)


@pytest.fixture
def cache(tmp_path):
    return DiskCache(tmp_path)


def file_of(cache, key, parts=PARTS):
    """Stores a new entry, and finds the file that appeared."""
    before = set(Path(cache.folder).iterdir())
    cache.put(key, parts)
    (file,) = set(Path(cache.folder).iterdir()) - before
    return file


def test_any_key_is_stored_inside_the_folder(tmp_path):
    cache = DiskCache(tmp_path / "new folder")
    keys = ["", "../out", "a/b", "größe\0", "k" * 5000]
    for number, key in enumerate(keys):
        assert cache.get(key) is None
        cache.put(key, {**PARTS, "number": bytes([number])})
    for number, key in enumerate(keys):
        assert cache.get(key) == {**PARTS, "number": bytes([number])}
    assert os.listdir(tmp_path) == ["new folder"]


def test_the_stored_format(cache):
    body = b"\x81" + b"\xa1a" + b"\xc4\x02bc"  # MessagePack: a map of one, a string, two bytes
    checksum = sha256(sha256(b"key").digest() + body).digest()
    assert file_of(cache, "key", {"a": b"bc"}).read_bytes() == b"rocke cache 2\n" + checksum + body


def test_a_damaged_entry_is_a_miss_and_can_be_replaced(cache):
    file, other = file_of(cache, "key"), file_of(cache, "other")
    good = file.read_bytes()
    damaged = [good + b"\0", other.read_bytes(), good.replace(b"cache 2", b"cache 1")]
    for place in range(len(good)):
        damaged += [good[:place], good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :]]
    for content in damaged:
        file.write_bytes(content)
        assert cache.get("key") is None
    cache.put("key", PARTS)
    assert cache.get("key") == PARTS


def test_the_least_recently_used_go_first(tmp_path):
    cache, parts = DiskCache(tmp_path, limit_bytes=3500), {"data": bytes(1000)}
    for age, key in enumerate("abc"):
        os.utime(file_of(cache, key, parts), (age, age))
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    cache.get("a")
    cache.put("d", parts)
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    assert (tmp_path / "notes.txt").exists()
    with pytest.warns(RuntimeWarning, match="over its limit"):
        cache.put("huge", {"data": bytes(4000)})
    assert cache.usage().entries == 3


def test_sixteen_processes_share_a_small_cache(tmp_path, start_python):
    script = """
    import os, random, sys
    from rocke.cache import DiskCache
    cache, generator, hits = DiskCache(sys.argv[1], 500_000), random.Random(sys.argv[2]), 0
    print(flush=True)
    sys.stdin.read()
    for step in range(60):
        key = generator.randrange(8)
        parts = {"data": bytes([key]) * 100_000}
        cache.put(str(key), parts)
        found = cache.get(str(key))
        assert found in (None, parts)
        hits += found is not None
        if step == 30:
            cache.clear()
    assert hits
    """
    processes = [start_python(script, tmp_path, seed) for seed in range(16)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [(each.stderr.read(), each.wait()) for each in processes] == [("", 0)] * 16
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 500_000


def test_a_writer_killed_half_way_leaves_the_old_entry(tmp_path, start_python):
    cache = DiskCache(tmp_path, limit_bytes=30_000)
    entry = file_of(cache, "key")
    # At the file size limit the kernel ends the process within the write, as kill -9 would.
    script = """
    import resource, signal, sys
    from rocke.cache import DiskCache
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    DiskCache(sys.argv[1]).put("key", {"data": bytes(100_000)})
    """
    assert start_python(script, tmp_path).wait() == -signal.SIGXFSZ
    (partial,) = set(tmp_path.iterdir()) - {entry}
    assert partial.stat().st_size == 5000
    assert cache.get("key") == PARTS

    cache.put("next", PARTS)
    assert partial.exists()  # for all it knows, another process is still writing it
    os.utime(partial, (0, 0))
    cache.put("next", PARTS)
    assert not partial.exists()


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))", "File too large"),
        # Permissions do not bind root, so root becomes another user.
        ("os.chmod(cache.folder, 0o555); os.getuid() or os.setuid(65534)", "Permission denied"),
    ],
    ids=["full", "read-only"],
)
def test_a_cache_that_cannot_be_written_serves_and_warns_once(run_python, obstacle, cause):
    script = f"""
    import os, resource, sys, warnings
    from rocke.cache import DiskCache
    os.umask(0o022)
    cache = DiskCache(sys.argv[1])
    cache.put("old", {{"data": b"kept"}})
    {obstacle}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for key in ("old", "new"):
            cache.put(key, {{"data": bytes(100_000)}})
    assert (cache.get("old"), cache.get("new")) == ({{"data": b"kept"}}, None)
    for warning in caught:
        print(warning.message)
    """
    with tempfile.TemporaryDirectory() as folder:  # another user cannot enter pytest's folders
        (warning,) = run_python(script, folder).splitlines()
        assert f"cannot write to the cache in {folder}: {cause}" in warning
        assert len(os.listdir(folder)) == 1


@pytest.mark.parametrize("home", ["", "/var/cache home"])
def test_the_default_folder_is_the_platforms(monkeypatch, home):
    monkeypatch.setenv("XDG_CACHE_HOME", home)
    assert DiskCache.default().folder == platformdirs.user_cache_dir("rocke")


def test_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for folder, limit in (("", "1M"), ("here", "0")):
        monkeypatch.setenv("ROCKE_CACHE_DIR", folder)
        monkeypatch.setenv("ROCKE_CACHE_BYTES", limit)
        DiskCache.default().put("key", PARTS)
        assert (DiskCache.default().get("key"), os.listdir()) == (None, [])
    monkeypatch.setenv("ROCKE_CACHE_BYTES", "3m")
    assert vars(DiskCache.default()) == {"folder": str(tmp_path / "here"), "limit_bytes": 3 << 20}
    monkeypatch.setenv("ROCKE_CACHE_BYTES", "-1")
    with pytest.raises(InputError, match="ROCKE_CACHE_BYTES='-1' is not a size"):
        DiskCache.default()


def test_the_command_clears_only_its_own_files(cache, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ROCKE_CACHE_DIR", str(tmp_path))
    size = file_of(cache, "key").stat().st_size
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["cache", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["folder"], shown["entries"], shown["total_bytes"]) == (str(tmp_path), 1, size)
    assert main(["cache", "--clear"]) == 0
    assert f"removed 1 entry, {size} bytes" in capsys.readouterr().out
    assert os.listdir(tmp_path) == ["notes.txt"]
