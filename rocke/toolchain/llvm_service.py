"""Runs inside a worker: LLVM IR to an object, assembly or optimised IR, with llvmlite's LLVM.

It calls llvmlite's private C interface on purpose. Importing the public `llvmlite.binding` takes
about 100 ms more, in each worker, which would add a third or more to a cold compile. The price is
that `builtin.py` accepts one release series of llvmlite. A test holds this module's output to that
of the public binding.
"""

import ctypes
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p

LLVM_MAJOR = 22
_OPTIMIZATION_LEVEL = 3


class _Handle(c_void_p):
    """A pointer result. ctypes leaves a subclass unconverted, so it keeps its full width."""


_RESULT_TYPES = {
    "ContextCreate": _Handle,
    "CreatePassBuilder": _Handle,
    "CreatePipelineTuningOptions": _Handle,
    "CreateTargetMachine": _Handle,
    "CreateTargetMachineData": _Handle,
    "GetBufferSize": c_size_t,
    "GetBufferStart": _Handle,
    "GetTargetFromTriple": _Handle,
    "GetVersionInfo": c_uint,
    "ParseAssembly": _Handle,
    "TargetMachineEmitToMemory": _Handle,
    "VerifyModule": c_bool,
    "buildPerModuleDefaultPipeline": _Handle,
}


class Service:
    def __init__(self, library: str, options: tuple[str, ...]) -> None:
        self._library = ctypes.CDLL(library)
        self._machines: dict[tuple[str, str, str], _Handle] = {}
        self._options_off: set[str] = set()
        for name, result in _RESULT_TYPES.items():
            getattr(self._library, f"LLVMPY_{name}").restype = result
        major = self._library.LLVMPY_GetVersionInfo() >> 16
        if major != LLVM_MAJOR:
            raise RuntimeError(f"{library} holds LLVM {major}, not {LLVM_MAJOR}")
        for part in ("TargetInfos", "Targets", "TargetMCs", "AsmPrinters"):
            getattr(self._library, f"LLVMPY_InitializeAll{part}")()
        # The parser's own upgrade would verify a second time, and drop bad debug info silently.
        for option in ("-disable-auto-upgrade-debug-info", *options):
            self._library.LLVMPY_SetCommandLine(b"rocke", option.encode())

    def handle(
        self,
        output: str,
        text: bytes,
        triple: str,
        cpu: str,
        features: str = "",
        options_off: str = "",
    ) -> bytes:
        """Compile `text` to an "object", to "assembly" or to "optimized" IR.

        `features` and `options_off` have commas between their items.
        """
        llvm = self._library
        self._switch_off(set(filter(None, options_off.split(","))))
        # A machine keeps its processor's tables, which take longer to fill than a small kernel.
        if (triple, cpu, features) not in self._machines:
            self._machines[triple, cpu, features] = self._create_machine(triple, cpu, features)
        machine = self._machines[triple, cpu, features]
        # A context for each request, so that no request can change the bytes of a later one.
        context = llvm.LLVMPY_ContextCreate()
        try:
            module = self._parse(text, context, machine, triple)
            if output == "optimized":
                return self._optimize(module, machine)
            return self._generate(module, machine, as_object=output == "object")
        finally:
            llvm.LLVMPY_ContextDispose(context)  # and its module with it

    def _switch_off(self, options: set[str]) -> None:
        """Switch these options off, and those of the last request back on: they are global."""
        for option in options ^ self._options_off:
            value = 0 if option in options else 1
            self._library.LLVMPY_SetCommandLine(b"rocke", f"-{option}={value}".encode())
        self._options_off = options

    def _create_machine(self, triple: str, cpu: str, features: str) -> _Handle:
        llvm = self._library
        message = c_char_p()
        target = llvm.LLVMPY_GetTargetFromTriple(triple.encode(), byref(message))
        if not target:
            raise self._failure(message)
        names = (triple.encode(), cpu.encode(), features.encode())
        print_machine_code = jit = c_int(0)
        machine: _Handle = llvm.LLVMPY_CreateTargetMachine(
            target, *names, _OPTIMIZATION_LEVEL, b"pic", b"default", print_machine_code, jit, b""
        )
        if not machine:
            raise RuntimeError(f"no code generator for {triple}")
        return machine

    def _parse(self, text: bytes, context: _Handle, machine: _Handle, triple: str) -> _Handle:
        llvm = self._library
        layout = c_char_p()
        message = c_char_p()
        if b"\0" in text:
            raise RuntimeError("the text holds a NUL character")
        target_data = llvm.LLVMPY_CreateTargetMachineData(machine)
        llvm.LLVMPY_CopyStringRepOfTargetData(target_data, byref(layout))
        llvm.LLVMPY_DisposeTargetData(target_data)
        layout_text = self._take(layout)
        # The parser takes default alignments from the layout. One line keeps the line numbers.
        text = b'target datalayout = "%s" %s' % (layout_text, text)
        module: _Handle = llvm.LLVMPY_ParseAssembly(context, text, byref(message))
        if not module:
            raise self._failure(message)
        llvm.LLVMPY_SetTarget(module, triple.encode())
        llvm.LLVMPY_SetDataLayout(module, layout_text)
        if llvm.LLVMPY_VerifyModule(module, byref(message)):
            raise self._failure(message)
        self._take(message)
        return module

    def _generate(self, module: _Handle, machine: _Handle, *, as_object: bool) -> bytes:
        llvm = self._library
        message = c_char_p()
        llvm.LLVMPY_SetTargetMachineAsmVerbosity(machine, c_int(not as_object))
        buffer = llvm.LLVMPY_TargetMachineEmitToMemory(
            machine, module, c_int(as_object), byref(message)
        )
        if not buffer:
            raise self._failure(message)
        start = llvm.LLVMPY_GetBufferStart(buffer)
        size = llvm.LLVMPY_GetBufferSize(buffer)
        generated = ctypes.string_at(start, size)
        llvm.LLVMPY_DisposeMemoryBuffer(buffer)
        return generated

    def _optimize(self, module: _Handle, machine: _Handle) -> bytes:
        llvm = self._library
        text = c_char_p()
        tuning = llvm.LLVMPY_CreatePipelineTuningOptions()
        builder = llvm.LLVMPY_CreatePassBuilder(machine, tuning)
        passes = llvm.LLVMPY_buildPerModuleDefaultPipeline(builder, _OPTIMIZATION_LEVEL)
        llvm.LLVMPY_RunNewModulePassManager(passes, module, builder)
        llvm.LLVMPY_PrintModuleToString(module, byref(text))
        llvm.LLVMPY_DisposeNewModulePassManger(passes)  # llvmlite's spelling
        llvm.LLVMPY_DisposePassBuilder(builder)
        llvm.LLVMPY_DisposePipelineTuningOptions(tuning)
        return self._take(text)

    def _take(self, string: c_char_p) -> bytes:
        content = string.value or b""
        self._library.LLVMPY_DisposeString(string)
        return content

    def _failure(self, message: c_char_p) -> RuntimeError:
        return RuntimeError(self._take(message).decode(errors="replace"))
