"""What a rule needs to turn one instruction into a closure: registers, constants and poison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rocke.catalog import ArchTarget
from rocke.errors import SimulationError
from rocke.integers import align_up
from rocke.properties import cached_property
from rocke.sim.context import ExecutionContext
from rocke.sim.llvm import program as ir
from rocke.sim.llvm.program import Instruction, Operand, Program, Type
from rocke.sim.memory.global_memory import Buffer, address_of
from rocke.sim.values import (
    Array,
    merge_poison,
    poison_of_any_element,
    poison_where,
    to_bytes,
    uniform,
)

Step: TypeAlias = Callable[[ExecutionContext], None]


class Gate(NamedTuple):
    """An instruction at which waves block. `passing` lets through those that may go on now.

    It returns their mask, or None for the whole context.
    """

    arrive: Step
    passing: Callable[[ExecutionContext], Array | None]


Rule: TypeAlias = Callable[["Decoder", Instruction], Step | Gate | None]


class Violation(NamedTuple):
    """When an operation makes poison. `test` takes the operands and then the result."""

    test: Callable[..., Array]
    why: str


# What `undef` and the payload of poison hold: nothing that a kernel could pass a test with.
_GARBAGE = int.from_bytes(b"\xcd" * 128, "little")


class Unsupported(SimulationError):
    """IR that the simulator refuses to run. The launch adds the instruction's place."""

    def __init__(self, instruction: Instruction, message: str, fix: str = "") -> None:
        super().__init__(message, fix=fix)
        self.instruction = instruction


@dataclass
class Rules:
    """Rules by opcode, and by intrinsic name without its type suffixes."""

    table: dict[str, Rule] = field(default_factory=dict)

    def add(self, *names: str, generations: Sequence[str] = ()) -> Callable[[Rule], Rule]:
        """Register a rule. `generations` lists those that have the intrinsic, if not all do."""

        def register(rule: Rule) -> Rule:
            def checked(decoder: Decoder, instruction: Instruction) -> Step | Gate | None:
                decoder.require_generation(instruction, generations)
                return rule(decoder, instruction)

            self.table.update(dict.fromkeys(names, checked if generations else rule))
            return rule

        return register

    def find(self, instruction: Instruction) -> Rule:
        name = instruction.detail if instruction.opcode == "call" else instruction.opcode
        while name and name not in self.table:
            name = name.rpartition(".")[0]
        if name:
            return self.table[name]
        fix = "" if instruction.detail.startswith("llvm.") else "inline it into the kernel"
        raise Unsupported(instruction, f"the simulator cannot call {instruction.detail}", fix)


class Decoder:
    """Gives each value of one program a virtual register (vreg): an index in a context."""

    def __init__(self, program: Program, target: ArchTarget, rules: Rules) -> None:
        self.program = program
        self.target = target
        self.rules = rules
        self.values: list[Any] = []
        self.poison: list[Any] = []
        self.causes: list[tuple[Instruction, str]] = [(Instruction("none"), "")]
        self.prologue: list[Step] = []
        self.tables: list[Buffer] = []
        self.lds_bytes = self.private_bytes = 0
        self.vregs: dict[object, int] = {}
        self.reads: list[int] = []
        self.pending_inserts: dict[str, tuple[Operand, dict[int, Operand]]] = {}
        self._addresses: dict[str, int] = {}
        self._constant_poison = self.cause(Instruction("poison"), "it holds the constant poison")

    @cached_property
    def definitions(self) -> dict[str, Instruction]:
        blocks = self.program.blocks.values()
        return {found.result: found for block in blocks for found in block if found.result}

    @cached_property
    def feeds_one_insert(self) -> set[object]:
        """The names whose only use is as the vector of an insertelement at a constant index."""
        uses: Counter[object] = Counter()
        vectors = set()
        for block in self.program.blocks.values():
            for found in block:
                uses.update([operand.term for operand in found.operands])
            inserts = [found for found in block if found.opcode == "insertelement"]
            fed = {i.operands[0].term for i in inserts if isinstance(i.operands[2].term, int)}
            vectors |= fed & {found.result for found in inserts}
        return {name for name in vectors if uses[name] == 1}

    def require_generation(self, instruction: Instruction, generations: Sequence[str]) -> None:
        """Refuse an instruction that the target lacks.

        A generation is a target's `isa` or its `architecture`. The simulator never tests a
        target's name, so that a new target which is `like` another needs nothing here.
        """
        if self.target.isa not in generations and self.target.architecture not in generations:
            raise Unsupported(
                instruction,
                f"{self.target.gfx} does not have {instruction.detail}",
                f"it exists on {', '.join(generations)}",
            )

    def cause(self, instruction: Instruction, why: str) -> np.int32:
        """The number that marks poison made by this instruction for this reason."""
        self.causes.append((instruction, why))
        return np.int32(len(self.causes) - 1)

    def vreg(self, key: object) -> int:
        """The vreg of a name, a constant or an unnamed result, which is made on first use."""
        found = self.vregs.get(key)
        if found is None:
            found = self.vregs[key] = len(self.values)
            self.values.append(None)
            self.poison.append(None)
        return found

    def result(self, instruction: Instruction) -> int:
        return self.vreg(instruction.result or instruction)

    def use(self, operand: Operand) -> int:
        """The vreg of an operand. Liveness learns of a read only through this call."""
        term = operand.term
        if isinstance(term, str) and term[0] == "%":
            self.reads.append(self.vreg(term))
            return self.reads[-1]
        if isinstance(term, Instruction):
            step = self.rules.find(term)(self, term)
            assert callable(step)
            self.prologue.append(step)
            return self.result(term)
        if operand not in self.vregs:
            vreg = self.vreg(operand)
            self.values[vreg], self.poison[vreg] = self.constant(operand)
        return self.vregs[operand]

    def uses(self, operands: Sequence[Operand]) -> list[int]:
        return [self.use(operand) for operand in operands]

    def immediate(self, instruction: Instruction, position: int) -> int:
        term = instruction.operands[position].term
        if not isinstance(term, int):
            raise Unsupported(
                instruction, f"operand {position} of {instruction.detail} must be a constant"
            )
        return term

    def constant(self, operand: Operand) -> tuple[Any, Any]:
        """A constant's value and poison. Those of an aggregate are tuples."""
        type, term = operand
        if type.kind in ("struct", "array"):
            pairs = [self.constant(member) for member in _members(operand)]
            return tuple(value for value, _ in pairs), tuple(poison for _, poison in pairs)
        if type.space == ir.RESOURCE:
            value = uniform([0, 0], np.uint64)
            terms = [term]
        else:
            terms = [e.term for e in term] if isinstance(term, tuple) else [term] * type.length
            value = uniform([self._bits(t, type) for t in terms], ir.integer(type.bits).dtype)
            value = value.view(type.dtype) if type.kind == "float" else value
        if "poison" not in terms:
            return value, None
        return value, poison_where(
            uniform([t == "poison" for t in terms], bool), self._constant_poison
        )

    def _bits(self, term: ir.Term, type: Type) -> int:
        if isinstance(term, int):
            return term
        if term in ("undef", "poison"):
            return _GARBAGE & ((1 << type.bits) - 1)
        if term in ("zeroinitializer", "null"):
            return 0
        if isinstance(term, str) and term in self.program.globals:
            if term not in self._addresses:
                self._addresses[term] = self._place(term, self.program.globals[term])
            return self._addresses[term]
        raise SimulationError(f"the simulator cannot evaluate the {type} constant {term!r}")

    def _place(self, name: str, variable: ir.Global) -> int:
        """Give a global variable its memory, and return its address."""
        if variable.space == ir.LDS:
            if not variable.type.stored_bytes:
                # Dynamic LDS starts where all the rest ends.
                for other, sized in self.program.globals.items():
                    if sized.space == ir.LDS and sized.type.stored_bytes:
                        self._bits(other, ir.pointer(ir.LDS))
            start = align_up(self.lds_bytes, variable.align)
            self.lds_bytes = start + variable.type.stored_bytes
            return start
        if variable.initializer is None:
            raise SimulationError(f"the global {name} has no definition")
        image = self._image(variable.initializer)
        backing = np.zeros(image.size + 256, np.uint8)
        table = backing[-backing.ctypes.data % 256 :][: image.size]
        table[:] = image
        self.tables.append(Buffer(name, table, writable=False))
        return address_of(len(self.tables) - 1, table)

    def _image(self, operand: Operand) -> Array:
        """The bytes of a constant, as it lies in memory."""
        type = operand.type
        if isinstance(operand.term, bytes):
            return np.frombuffer(operand.term, np.uint8)
        if type.kind not in ("struct", "array"):
            value, _ = self.constant(operand)
            return to_bytes(value, type).ravel()
        image = np.zeros(type.stored_bytes, np.uint8)
        for n, member in enumerate(_members(operand)):
            start = type.member_offsets[n] if type.kind == "struct" else n * member.type.pitch_bytes
            image[start : start + member.type.stored_bytes] = self._image(member)
        return image

    def lanewise(
        self,
        instruction: Instruction,
        compute: Callable[..., Array],
        violation: Violation | None = None,
        *,
        arity: int | None = None,
        mixes_elements: bool = False,
    ) -> Step:
        """The step for a pure operation on each lane's own operands, through which poison flows."""
        sources = self.uses(instruction.operands[:arity])
        out = self.result(instruction)
        if len(sources) == 2 and not violation and not mixes_elements:
            a, b = sources

            def binary(context: ExecutionContext) -> None:
                values = context.values
                poison = context.poison
                values[out] = compute(values[a], values[b])
                poison[out] = (
                    poison[b] if poison[a] is None else merge_poison((poison[a], poison[b]))
                )

            return binary
        violated = violation.test if violation else None
        cause = self.cause(instruction, violation.why) if violation else np.int32(0)

        def step(context: ExecutionContext) -> None:
            values = context.values
            operands = [values[vreg] for vreg in sources]
            values[out] = result = compute(*operands)
            poisons = [context.poison[vreg] for vreg in sources]
            poison = merge_poison(
                map(poison_of_any_element, poisons) if mixes_elements else poisons
            )
            if violated is not None and np.count_nonzero(bad := violated(*operands, result)):
                fresh = poison_where(bad, cause)
                poison = fresh if poison is None else np.where(poison, poison, fresh)
            context.poison[out] = poison

        return step

    def computed(
        self, instruction: Instruction, compute: Callable[[ExecutionContext], Array]
    ) -> Step:
        """The step for a result that is never poison."""
        out = self.result(instruction)

        def step(context: ExecutionContext) -> None:
            context.values[out] = compute(context)
            context.poison[out] = None

        return step


def _members(aggregate: Operand) -> Sequence[Operand]:
    type, term = aggregate
    if isinstance(term, tuple):
        return term
    if isinstance(term, bytes):
        return [Operand(type.members[0], byte) for byte in term]
    types = type.members if type.kind == "struct" else type.members * type.length
    return [Operand(member, term) for member in types]
