"""Reads users' text files, and writes files atomically."""

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from rocke.errors import InputError
from rocke.validation import brief

StrPath = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 16
_MAX_LINKS = 40


def checked_path(path: Any) -> Path:
    """A caller's argument as a Path, if the system can take it for one."""
    with suppress(TypeError, UnicodeError):
        if b"\0" not in os.fsencode(path):
            return Path(os.fsdecode(path))
    raise InputError(f"{brief(path)} is not a path", fix="give a string or a pathlib.Path")


def _read_at_most(file: BinaryIO, limit_bytes: int) -> bytes:
    """As `file.read(limit_bytes)`, which would allocate the whole limit first."""
    content = bytearray()
    while chunk := file.read(min(_CHUNK_BYTES, limit_bytes - len(content))):
        content += chunk
    return bytes(content)


def read_bytes(path: StrPath, limit_bytes: int) -> bytes:
    try:
        with open(checked_path(path), "rb") as file:
            content = _read_at_most(file, limit_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", fix="check the path") from None
    if len(content) > limit_bytes:
        raise InputError(
            f"{path} is larger than the limit of {limit_bytes} bytes",
            fix="check that it is the right file, or split it",
        )
    return content


def read_text(path: StrPath, limit_bytes: int) -> str:
    """The text of a file as editors save it: any BOM is dropped and line ends become LF."""
    content = read_bytes(path, limit_bytes)
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text", fix="save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_stream(path: StrPath) -> bool:
    """Whether `path` leads to a pipe, a device or an open descriptor such as /dev/stdout."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not stat.S_ISDIR(mode) and (not stat.S_ISREG(mode) or _descriptor(path) is not None)


def is_standard_output(path: StrPath) -> bool:
    """Whether `path` is such as /dev/stdout."""
    return _descriptor(path) == 1


def _descriptor(path: StrPath) -> int | None:
    """The descriptor of this process that `path` names, as /dev/stdout names 1."""
    descriptors = os.path.realpath("/dev/fd")
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == descriptors:
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


@contextmanager
def atomic_writer(path: StrPath) -> Iterator[BinaryIO]:
    """A seekable file whose content reaches `path` only if the block ends without an error.

    A link is followed, a stream is written through, and a plain file is replaced in one step.
    """
    given = checked_path(path)
    try:
        with _streaming(given) if is_stream(given) else _replacing(given) as file:
            yield file
    except OSError as error:
        raise _cannot_write(given, error) from None


def _cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(
        f"cannot write {path}: {error.strerror}", fix="choose a writable place with room"
    )


@contextmanager
def _streaming(path: Path) -> Iterator[BinaryIO]:
    # Opening /dev/stdout anew would lose its position in a file that the shell redirected it to.
    descriptor = _descriptor(path)
    with tempfile.TemporaryFile() as whole:
        yield whole
        whole.seek(0)
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            shutil.copyfileobj(whole, stream)


def _partial_in(folder: Path) -> Path:
    return folder / f".rocke-{secrets.token_hex(8)}.partial"


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    final = Path(os.path.realpath(path))
    try:
        old = final.stat()
    except FileNotFoundError:
        old = None
    partial = _partial_in(final.parent)
    with _making_folders(final), ExitStack() as cleanup:
        cleanup.callback(partial.unlink, missing_ok=True)
        with open(partial, "xb") as file:
            if old is not None:
                with suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                with suppress(OSError):  # some file systems have no modes
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
        os.replace(partial, final)


@contextmanager
def _making_folders(path: Path) -> Iterator[None]:
    """Make those that lead to a file. After an error, remove them if they are still empty."""
    missing = [folder for folder in path.parents if not os.path.exists(folder)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder whose files reach `path` if the block ends without an error. It replaces none."""
    final = Path(os.path.realpath(path))
    try:
        exists = final.exists()
        if exists and not final.is_dir():
            raise InputError(f"{path} exists, and is not a folder", fix="name a new folder")
        if exists and (entry := min(final.iterdir(), default=None)):
            raise InputError(
                f"{path} exists, and holds {entry.name}", fix="name a new folder, or an empty one"
            )
        # An empty folder is filled and not replaced: it may be a mount, or a shell's own.
        partial = _partial_in(final if exists else final.parent)
        with _making_folders(partial), ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
            partial.mkdir()
            yield partial
            if exists:
                for entry in list(partial.iterdir()):
                    entry.rename(final / entry.name)
            else:
                partial.rename(final)
    except OSError as error:
        raise _cannot_write(path, error) from None


def write_atomically(path: StrPath, content: bytes | str) -> None:
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_together(files: Iterable[tuple[StrPath, bytes | str]]) -> None:
    """Write all of the files or none: each is complete before the first takes its place.

    A stream may be named several times, and gets its parts in order.
    """
    contents: dict[Path, bytes] = {}
    places = set()
    for given, content in files:
        path = checked_path(given)
        if os.path.realpath(path) in places and not is_stream(path):
            raise InputError(f"two outputs would go to {path}", fix="give one of them another name")
        places.add(os.path.realpath(path))
        data = content.encode() if isinstance(content, str) else content
        contents[path] = contents.get(path, b"") + data
    with ExitStack() as writers:
        # The last one finishes first, and a stream is the likeliest to fail at that point.
        for path in sorted(contents, key=is_stream):
            file = writers.enter_context(atomic_writer(path))
            file.write(contents[path])
            file.flush()
            with suppress(FileNotFoundError):  # This also finds a name that is too long.
                if stat.S_ISDIR(path.stat().st_mode):
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
