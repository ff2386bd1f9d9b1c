"""Runs inside a worker: HIP to a code object or assembly, through libamd_comgr."""

import ctypes
import os
from contextlib import ExitStack
from ctypes import byref, c_bool, c_char_p, c_size_t, c_uint64

_SOURCE, _LOG, _EXECUTABLE = 1, 5, 8

# Version 3 of the interface dropped some languages and actions, and renumbered the rest.
_NUMBERS = {
    2: {"hip": 4, "compile": 2, "generate": 6, "print": 7, "link": 9},
    3: {"hip": 3, "compile": 2, "generate": 4, "print": 5, "link": 7},
}
# output: the actions that make it, and the kind of data that the last one gives
_RECIPES = {
    "assembly": (("compile", "print"), _SOURCE),
    "executable": (("compile", "generate", "link"), _EXECUTABLE),
}


class Service:
    def __init__(self, library: str, options: tuple[str, ...]) -> None:
        self._library = ctypes.CDLL(library)
        major = c_size_t()
        minor = c_size_t()
        self._library.amd_comgr_get_version(byref(major), byref(minor))
        self._version = f"{major.value}.{minor.value}"
        if major.value not in _NUMBERS:
            raise RuntimeError(f"this is comgr {self._version}; rocke knows versions 2 and 3")
        self._numbers = _NUMBERS[major.value]

    def handle(
        self, output: str, text: bytes = b"", isa: str = "", flags: str = "", folder: str = ""
    ) -> bytes:
        """Compile `text` by one of `_RECIPES`; or for "description", list the version and ISAs."""
        if output == "description":
            return b" ".join([self._version.encode(), *self._isa_names()])
        os.environ["TMPDIR"] = folder  # comgr works through files
        actions, kind = _RECIPES[output]
        with ExitStack() as cleanup:
            source = self._create(cleanup, "create_data", "release_data", _SOURCE)
            self._call("set_data", source, c_size_t(len(text)), text)
            self._call("set_data_name", source, b"kernel.hip")
            data_set = self._create(cleanup, "create_data_set", "destroy_data_set")
            self._call("data_set_add", data_set, source)
            for action in actions:
                options = [] if action == "link" else flags.split()
                data_set = self._act(cleanup, action, data_set, isa, options)
            return self._read(cleanup, data_set, kind)

    def _act(
        self, cleanup: ExitStack, action: str, inputs: c_uint64, isa: str, options: list[str]
    ) -> c_uint64:
        info = self._create(cleanup, "create_action_info", "destroy_action_info")
        self._call("action_info_set_language", info, self._numbers["hip"])
        self._call("action_info_set_isa_name", info, isa.encode())
        self._call("action_info_set_logging", info, c_bool(True))
        array = (c_char_p * len(options))(*(option.encode() for option in options))
        self._call("action_info_set_option_list", info, array, c_size_t(len(options)))
        results = self._create(cleanup, "create_data_set", "destroy_data_set")
        if self._library.amd_comgr_do_action(self._numbers[action], info, inputs, results):
            log = self._read(cleanup, results, _LOG).decode(errors="replace")
            raise RuntimeError(log or f"it could not {action}")
        return results

    def _read(self, cleanup: ExitStack, data_set: c_uint64, kind: int) -> bytes:
        data = self._create(
            cleanup, "action_data_get_data", "release_data", data_set, kind, c_size_t(0)
        )
        size = c_size_t()
        self._call("get_data", data, byref(size), None)
        content = ctypes.create_string_buffer(size.value)
        self._call("get_data", data, byref(size), content)
        return content.raw

    def _isa_names(self) -> list[bytes]:
        count = c_size_t()
        name = c_char_p()
        names = []
        self._call("get_isa_count", byref(count))
        for index in range(count.value):
            self._call("get_isa_name", c_size_t(index), byref(name))
            names.append(name.value or b"")
        return names

    def _create(
        self, cleanup: ExitStack, create: str, destroy: str, *arguments: object
    ) -> c_uint64:
        handle = c_uint64()
        self._call(create, *arguments, byref(handle))
        cleanup.callback(self._call, destroy, handle)
        return handle

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"amd_comgr_{function}")(*arguments):
            raise RuntimeError(f"amd_comgr_{function} returned status {status}")
