"""The worker process: loads one compiler library and answers requests until its input closes.

Run as `python -I -S worker_main.py SERVICE LIBRARY [OPTION...]`. SERVICE is a module beside this
file. Start-up is on the path of every first compile, so neither this file nor a service imports
rocke, or anything else that is slow to import, `typing` included.

A request is a marshalled dict of keyword arguments for the service's `handle`. A reply is
`(succeeded, output or message, seconds)`. Whatever the library prints goes to standard error.
A request marked `warm_up` gets no reply, and is skipped if real work is already waiting.
"""

import _thread
import marshal
import os
import resource
import sys
import time
from _queue import SimpleQueue


def _read_requests(requests: "SimpleQueue[dict[str, object]]") -> None:
    # End of input means that the parent is gone, however it went. This thread sees that even
    # while the other is deep inside the compiler.
    try:
        while True:
            requests.put(marshal.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def main(service_name: str, library: str, *options: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # LLVM reports many errors by aborting
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: SimpleQueue[dict[str, object]] = SimpleQueue()
    _thread.start_new_thread(_read_requests, (requests,))

    sys.path.append(os.path.dirname(__file__))
    service = __import__(service_name).Service(library, options)
    while True:
        request = requests.get()
        if request.pop("warm_up", False):
            if requests.empty():
                service.handle(**request)
            continue
        start = time.perf_counter()
        try:
            succeeded = True
            output = service.handle(**request)
        except RuntimeError as error:
            succeeded = False
            output = str(error).encode()
        marshal.dump((succeeded, output, time.perf_counter() - start), replies)
        replies.flush()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    os._exit(1)  # an orderly exit would wait for the reader's hold on standard input
