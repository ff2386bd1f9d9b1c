"""Pools of worker processes, so that a compiler library can abort without ending the caller."""

import atexit
import marshal
import os
import selectors
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from rocke.errors import CompileError
from rocke.toolchain.base import compiler_failure, describe_exit

MAX_WORKERS = 8
_MAIN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "worker_main.py")
_MAX_LOG_BYTES = 1 << 20


class Reply(NamedTuple):
    succeeded: bool
    output: bytes
    seconds: float
    log: str


class _Worker:
    """One process that runs `worker_main.py`."""

    def __init__(self, arguments: tuple[str, ...]) -> None:
        command = [sys.executable, "-I", "-S"]
        if sys.dont_write_bytecode:
            command.append("-B")
        command += [_MAIN, *arguments]
        pipe = subprocess.PIPE
        try:
            # A process group of its own keeps a terminal's Ctrl-C away from an idle worker.
            # Unbuffered pipes hold no lock and no data that a fork could copy.
            self.process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
            )
        except OSError as error:
            raise CompileError(
                f"cannot start a compiler process with {sys.executable!r}: {error.strerror}",
                fix="check sys.executable and the limits on processes and open files",
            ) from None
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._requests = self.process.stdin
        self._replies = self.process.stdout
        self._errors = self.process.stderr

    def send(self, request: Mapping[str, str | bytes | bool]) -> None:
        unsent = memoryview(marshal.dumps(dict(request)))
        with suppress(BrokenPipeError):  # `receive` then reports what the worker printed
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]

    def receive(self) -> Reply:
        """The reply, once all that was printed before it has been read too."""
        reply = bytearray()
        log = bytearray()
        with selectors.PollSelector() as selector:
            selector.register(self._replies, selectors.EVENT_READ, reply)
            selector.register(self._errors, selectors.EVENT_READ, log)
            while selector.get_map():
                for key, _ in selector.select():
                    if chunk := os.read(key.fd, 1 << 20):
                        key.data.extend(chunk)
                    else:
                        selector.unregister(key.fileobj)
                del log[_MAX_LOG_BYTES:]
                with suppress(EOFError):  # the reply is not whole yet
                    succeeded, output, seconds = marshal.loads(reply)
                    if not selector.select(timeout=0) or len(selector.get_map()) < 2:
                        return Reply(succeeded, output, seconds, log.decode(errors="replace"))
        ending = f"(the compiler process ended: {describe_exit(self.process.wait())})"
        return Reply(
            succeeded=False, output=ending.encode(), seconds=0.0, log=log.decode(errors="replace")
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._close_pipes()

    def disown(self) -> None:
        """Close a forked child's copies of the pipes, so that the worker sees its parent end."""
        self._close_pipes()
        self.process.returncode = 0

    def _close_pipes(self) -> None:
        for pipe in (self._requests, self._replies, self._errors):
            pipe.close()


class WorkerPool:
    """Workers of one service, started on demand and kept for the life of the process."""

    def __init__(self, service: str, library: str, options: tuple[str, ...] = ()) -> None:
        self._arguments = (service, library, *options)
        self._limit = min(os.cpu_count() or 1, MAX_WORKERS)
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._changed = threading.Condition()
        atexit.register(self.close)
        # The lock is held across a fork, so that the child knows of every pipe it inherits.
        os.register_at_fork(
            before=lambda: self._changed.acquire(),
            after_in_parent=lambda: self._changed.release(),
            after_in_child=self._forget_workers,
        )

    def prepare(self, **warm_up: str | bytes) -> None:
        """Start a worker unless one is free, and give it a small request to warm up on."""
        with self._changed:
            if self._start_worker_if_needed() and warm_up:
                self._idle[-1].send({**warm_up, "warm_up": True})

    def call(self, what: str, **request: str | bytes) -> Reply:
        """A successful reply, or a CompileError that begins with `what`."""
        worker = self._acquire()
        reusable = False
        try:
            worker.send(request)
            reply = worker.receive()
            reusable = worker.process.returncode is None
        finally:
            self._release(worker, reusable)
        if not reply.succeeded:
            raise compiler_failure(what, f"{reply.log}\n{reply.output.decode(errors='replace')}")
        return reply

    def close(self) -> None:
        """Stop the idle workers. Busy ones end with their request, or with this process."""
        with self._changed:
            while self._idle:
                self._release(self._idle.pop(), reusable=False)

    def _start_worker_if_needed(self) -> bool:
        if self._idle or len(self._workers) >= self._limit:
            return False
        worker = _Worker(self._arguments)
        self._workers.append(worker)
        self._idle.append(worker)
        return True

    def _acquire(self) -> _Worker:
        with self._changed:
            while True:
                self._start_worker_if_needed()
                if not self._idle:
                    self._changed.wait()
                    continue
                worker = self._idle.pop()
                if worker.process.poll() is None:
                    return worker
                self._release(worker, reusable=False)

    def _release(self, worker: _Worker, reusable: bool) -> None:
        with self._changed:
            if reusable:
                self._idle.append(worker)
            else:
                self._workers.remove(worker)
                worker.stop()
            self._changed.notify_all()

    def _forget_workers(self) -> None:
        for worker in self._workers:
            worker.disown()
        self._workers = []
        self._idle = []
        self._changed = threading.Condition()
