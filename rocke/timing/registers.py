"""Follows the integers in one wave's registers, as far as machine code alone tells them.

The kernel runs on a stand-in problem: every argument is a large, round number, and the workgroup
lies far from any edge. Data is unknown, and so is all that depends on it.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rocke.machine_code.instructions import Instruction, Operation, Unit
from rocke.timing.arithmetic import WORD, Value, comparison_of, function_of, signed, truth_table

_ARGUMENT = 1 << 14
_ARGUMENT_STEP = 1 << 10  # Arguments differ, so that no two tensors overlap.
_WORKGROUP_ID = np.int64(8)
_LAUNCH_SGPRS = 32
_WAVE_ID_SHIFT = 25  # In ttmp8, from RDNA4 on.

_REGISTERS = re.compile(r"(v|a|s|ttmp)(?:(\d{1,4})|\[(\d{1,4}):(\d{1,4})\])(\.[lh])?")
_NAMED = ("m0", "exec_lo", "exec_hi", "vcc_lo", "vcc_hi")
_SPELLING = re.compile(r"^[sv]_(?:dual_)?|_(?:co|nc)(?=_)|_(?:e32|e64|sdwa)$")
_TWO_RESULTS = re.compile(r"v_\w+_co_|v_mad_[iu]64")
_KEEPS_SCC = re.compile(r"mov|mul|cselect|pack|brev|sext|bitset|cvt|getreg|(add|sub)_u64")
_READS_RESULT = ("addk_", "mulk_", "bitset")
_SUB_WORD = re.compile(r"src(\d)_sel:(BYTE|WORD)_(\d)")
_TRUTH_TABLE = re.compile(r"bitop3:(\w+)")
_NOT_FOLLOWED = re.compile(r"_dpp|op_sel|dst_sel:[BW]|clamp")
_SCHED_MODE = re.compile(r"hwreg\((?:HW_REG_\w*SCHED_MODE|26)(?:, (\d+), (\d+))?\)")
_ZERO = np.int64(0)
# LLVM leaves half of a 64-bit operand unwritten where only the result's low half counts.
_UNWRITTEN_VGPRS = {f"v{number}": _ZERO for number in range(1024)}


class _Operand(NamedTuple):
    words: tuple[str, ...] = ()
    """The names of its registers."""
    constant: Value = None
    half: str = ""


@lru_cache(maxsize=1 << 14)
def _operand(text: str) -> _Operand:
    if found := _REGISTERS.fullmatch(text):
        file, single, start, end, half = found.groups()
        numbers = range(int(single or start), int(single or end) + 1)
        return _Operand(tuple(f"{file}{number}" for number in numbers), half=half or "")
    if text in ("exec", "vcc"):
        return _Operand((f"{text}_lo", f"{text}_hi"))
    if text in _NAMED:
        return _Operand((text,))
    if text in ("null", "off"):
        return _Operand(constant=_ZERO)
    try:
        return _Operand(constant=np.int64(signed(int(text, 0), 64)))
    except ValueError:
        pass
    try:
        return _Operand(constant=np.int64(np.float32(text).view(np.uint32)))
    except ValueError:
        return _Operand()


@lru_cache(maxsize=1 << 12)
def _plain_name(mnemonic: str) -> str:
    return _SPELLING.sub("", mnemonic)


def _argument(word: int) -> Value:
    return np.int64(_ARGUMENT + _ARGUMENT_STEP * word)


class Registers:
    """A value that is unknown is None. Call its methods under `np.errstate(all="ignore")`."""

    def __init__(self, wave: int, wave_size: int, ids_in_sgprs: bool) -> None:
        """Without workgroup ids in them, the first SGPRs can only hold preloaded arguments."""
        self.lanes = np.arange(wave_size)
        self.sched_mode = 0
        self._exec = "exec" if wave_size == 64 else "exec_lo"
        self._vcc = "vcc" if wave_size == 64 else "vcc_lo"
        self._scc: Value = None
        self._words: dict[str, Value] = dict(_UNWRITTEN_VGPRS)
        for number in range(_LAUNCH_SGPRS):
            self._words[f"s{number}"] = _WORKGROUP_ID if ids_in_sgprs else _argument(number)
        self._words["ttmp7"] = self._words["ttmp9"] = _WORKGROUP_ID
        self._words["ttmp6"] = _ZERO
        self._words["ttmp8"] = np.int64(wave << _WAVE_ID_SHIFT)
        self._words["exec_lo"] = self._words["exec_hi"] = np.int64(WORD)
        self._words["v0"] = wave * wave_size + self.lanes

    def read(self, text: str) -> Value:
        """The value of an operand. Of more than two registers, that of the first two."""
        words, constant, half = _operand(text)
        if not words:
            return constant
        low = self._words.get(words[0])
        if low is None or (len(words) == 1 and not half):
            return low
        if half:
            return low >> 16 if half == ".h" else low & 0xFFFF
        high = self._words.get(words[1])
        return None if high is None else low | (high << 32)

    def words(self, text: str) -> list[Value]:
        return [self._words.get(name) for name in _operand(text).words]

    def write_words(self, text: str, values: list[Value]) -> None:
        for name, value in zip(_operand(text).words, values, strict=False):
            self._write(name, value)

    def active_lanes(self) -> Value:
        """Which lanes run; None if all do, or if that is unknown."""
        mask = self.read(self._exec)
        return None if mask is None or mask in (-1, WORD) else self._lanes_of(mask) != 0

    def is_taken(self, branch: Instruction) -> bool | None:
        condition = branch.mnemonic.removeprefix("s_cbranch_")
        if condition.startswith("scc"):
            value = self._scc
        elif condition.startswith(("vcc", "exec")):
            value = self.read(self._vcc if condition.startswith("vcc") else self._exec)
        else:
            return None
        return None if value is None else bool(value) == condition.endswith(("1", "nz"))

    def execute(self, instruction: Instruction) -> None:
        unit, first = instruction.unit, instruction.operations[0]
        if unit is Unit.VECTOR:
            # Both halves of a dual-issue instruction read before either writes.
            results = [self._vector(each, instruction.text) for each in instruction.operations]
            for text, value in (result for each in results for result in each):
                self._write(text, value)
        elif unit is Unit.SCALAR:
            self._scalar(first, instruction.text)
        elif unit is Unit.SCALAR_MEMORY and first.has_result:
            self._load_arguments(first)
        elif first.has_result:
            self._write(first.operands[0].text, None)

    def _write(self, text: str, value: Value) -> None:
        words, _, half = _operand(text)
        if value is None or (half and not self._has_room(words[0], half)):
            for name in words:
                self._words.pop(name, None)
            return
        if half:
            old, value = self._words.get(words[0], _ZERO), value & 0xFFFF
            value = (old & 0xFFFF) | (value << 16) if half == ".h" else (old & ~0xFFFF) | value
        active = self.active_lanes() if text[0] == "v" and text[1] != "c" else None
        for index, name in enumerate(words):
            word = (value >> (32 * index)) & WORD
            if active is not None and name in self._words:
                word = np.where(active, word, self._words[name])
            self._words[name] = word

    def _has_room(self, name: str, half: str) -> bool:
        """A low half beside an unknown one may be followed, since what reads it masks it."""
        return half == ".l" or name in self._words

    def _lanes_of(self, mask: Value) -> Value:
        return (mask >> self.lanes) & 1

    def _mask_of(self, flags: Value) -> Value:
        active = self.active_lanes()
        flags = flags != 0 if active is None else (flags != 0) & active
        return np.bitwise_or.reduce(flags.astype(np.int64) << self.lanes)

    def _sources(self, texts: list[str], name: str) -> list[Value] | None:
        values = []
        for text in texts:
            value = self.read(text)
            if value is None:
                return None
            values.append(value & WORD if text[0] == "-" and "64" not in name else value)
        return values

    def _load_arguments(self, load: Operation) -> None:
        offset = _operand(load.operands[-1].text).constant or 0
        for index, name in enumerate(_operand(load.operands[0].text).words, (offset // 4) % 64):
            self._words[name] = _argument(index)

    def _scalar(self, operation: Operation, text: str) -> None:
        name = _plain_name(operation.mnemonic)
        texts = [operand.text for operand in operation.operands]
        if name.startswith(("cmp", "bitcmp")):
            compare, values = comparison_of(name), self._sources(texts, name)
            self._scc = np.int64(compare(*values)) if compare and values else None
        elif name.startswith("setreg"):
            self._set_sched_mode(text, self.read(texts[-1]))
        elif not (operation.has_result and _operand(texts[0]).words):
            return
        elif "saveexec" in name:
            self._save_exec(name, *texts)
        else:
            self._write(texts[0], self._scalar_result(name, texts))

    def _scalar_result(self, name: str, texts: list[str]) -> Value:
        if name.startswith("getreg"):
            return _ZERO
        if name.startswith("cselect"):
            return None if self._scc is None else self.read(texts[1 if self._scc else 2])
        values = self._sources(texts if name.startswith(_READS_RESULT) else texts[1:], name)
        if name.startswith("or_b") and texts[0] == self._exec and values is None:
            return self.read(texts[1] if texts[2] == self._exec else texts[2])  # Lanes rejoin.
        if values and name in ("addc_u32", "add_ci_u32", "subb_u32", "sub_ci_u32"):
            values = None if self._scc is None else [*values, self._scc]
        if values and name.startswith("bfe"):
            values = [values[0], values[1], (values[1] >> 16) & 0x7F]
        function = function_of(name)
        result = function(*values) if function and values else None
        if not _KEEPS_SCC.match(name):
            self._scc = self._condition(name, result)
        return result

    @staticmethod
    def _condition(name: str, result: Value) -> Value:
        """SCC after an instruction with this result, which is not cut to size yet."""
        if result is None or name.startswith(("min", "max")):
            return None
        if name.startswith(("add", "sub")):
            return np.int64(result >> 32 != 0) if name.endswith("u32") else None
        return np.int64((result if name.endswith("64") else result & WORD) != 0)

    def _save_exec(self, name: str, result: str, source: str) -> None:
        function = function_of(name.replace("_saveexec", ""))
        before, mask = self.read(self._exec), self.read(source)
        after = None
        if function and before is not None and mask is not None:
            after = function(mask, before)
        self._write(result, before)
        self._write(self._exec, after)
        self._scc = self._condition(name, after)

    def _set_sched_mode(self, text: str, value: Value) -> None:
        if (found := _SCHED_MODE.search(text)) and value is not None:
            start, width = int(found[1] or 0), int(found[2] or 32)
            mask = ((1 << width) - 1) << start
            self.sched_mode = (self.sched_mode & ~mask) | ((int(value) << start) & mask)

    def _vector(self, operation: Operation, text: str) -> list[tuple[str, Value]]:
        """The operands that it writes, with their values."""
        name = _plain_name(operation.mnemonic)
        texts = [operand.text for operand in operation.operands]
        if name.startswith("cmp"):
            return self._compared(name, texts, text)
        if not texts:
            return []
        if "swap_b" in name:
            return [(texts[0], None), (texts[1], None)]
        if "lane_b32" in name and name.startswith(("read", "write")):
            return self._lane_move(name, texts)
        has_carry = len(texts) > 3 and _TWO_RESULTS.match(operation.mnemonic) is not None
        has_carry &= "_nc_" not in operation.mnemonic
        sources = texts[2:] if has_carry else texts[1:]
        if name.startswith("cndmask") and len(sources) == 2:
            sources.append(self._vcc)
        values = self._vector_sources(sources, name, text)
        result = None if values is None else self._vector_result(name, values, text)
        if not has_carry:
            return [(texts[0], result)]
        carries = None if result is None else self._mask_of(result >> 32)
        return [(texts[0], result), (texts[1], carries)]

    def _vector_sources(self, texts: list[str], name: str, text: str) -> list[Value] | None:
        values = self._sources(texts, name)
        if values is None or _NOT_FOLLOWED.search(text):
            return None
        for index, size, part in _SUB_WORD.findall(text):
            bits = 8 if size == "BYTE" else 16
            values[int(index)] = (values[int(index)] >> (bits * int(part))) & ((1 << bits) - 1)
        return values

    def _vector_result(self, name: str, values: list[Value], text: str) -> Value:
        if name.startswith(("cndmask", "addc", "subb", "add_ci", "sub_ci")):
            values[-1] = self._lanes_of(values[-1])
        if name.startswith("cndmask"):
            return np.where(values[2], values[1], values[0])
        if name.startswith("mbcnt"):
            bits = self._lanes_of(values[0] << 32 if "_hi_" in name else values[0])
            return np.cumsum(bits) - bits + values[1]
        if name.startswith("bitop"):
            table = _TRUTH_TABLE.search(text)
            result = truth_table(int(table[1], 0) if table else 0, *[*values, _ZERO][:3])
        elif function := function_of(name):
            result = function(*values)
        else:
            return None
        return result & 0xFFFF if name.endswith("16") and "32" not in name else result

    def _compared(self, name: str, texts: list[str], text: str) -> list[tuple[str, Value]]:
        compare, values = comparison_of(name), self._vector_sources(texts[-2:], name, text)
        mask = self._mask_of(compare(*values)) if compare and values else None
        results = texts[:-2] + ([self._exec] if name.startswith("cmpx") else [])
        return [(result, mask) for result in results]

    def _lane_move(self, name: str, texts: list[str]) -> list[tuple[str, Value]]:
        """Compilers spill scalars to the lanes of a register that is otherwise unknown."""
        lane = _ZERO if name.startswith("readfirst") else self.read(texts[2])
        if name.startswith("write"):
            self._words[f"{texts[0]} lane {lane}"] = self.read(texts[1])
            return [(texts[0], None)]
        value = self.read(texts[1])
        if value is None or lane is None:
            return [(texts[0], self._words.get(f"{texts[1]} lane {lane}"))]
        return [(texts[0], np.broadcast_to(value, self.lanes.shape)[lane % len(self.lanes)])]
