"""The operations that print and check run-time values. No pass sees them.

Their text is as for `str.format`, with a field such as `{}` or `{:.3f}` for each value in turn.
"""

from __future__ import annotations

from string import Formatter

from rocke.ir.nodes import Effect, Function, Op, Value
from rocke.ir.ops import plain, refuse
from rocke.ir.types import BOOL


class DebugOp(Op, effects=Effect.ORDERED):
    """Its last operands are the values that its text shows."""

    def _check_text(self, text: str, values: list[Value]) -> None:
        fix = "write {} or a format such as {:.3f} for each value, and {{ or }} for a brace"
        try:
            parts = [part[1:] for part in Formatter().parse(text) if part[1] is not None]
        except ValueError as error:
            refuse(f"the text of {self.label} is not valid: {error}", fix)
        if len(parts) != len(values) or any(name or conversion for name, _, conversion in parts):
            refuse(f"{text!r:.60} is not a text for {len(values)} values", fix)
        for value, (_, spec, _) in zip(values, parts, strict=True):
            dtype = plain(value.type, self.name).dtype
            try:
                format(0.0 if dtype.is_float else 0, spec or "")
            except (ValueError, MemoryError):
                refuse(
                    f"{spec!r:.60} is not a format for {dtype}", "use one of Python's for numbers"
                )


class Print(DebugOp, names="print"):
    values: list[Value]
    text: str

    def infer(self) -> None:
        self._check_text(self.text, self.values)


class Check(DebugOp, names="check"):
    """An author's `assert`, which holds for every element. Unlike `Assert`, it may be left out."""

    condition: Value
    values: list[Value]
    text: str = ""

    def infer(self) -> None:
        if plain(self.condition.type, self.name).dtype is not BOOL.dtype:
            refuse(f"a condition holds bools, not {self.condition.type}", "compare it with zero")
        self._check_text(self.text, self.values)


def debug_ops(function: Function) -> list[Print | Check]:
    return [op for op in function.body.walk() if isinstance(op, Print | Check)]


def escaped(text: str) -> str:
    """A text that has no fields."""
    return text.replace("{", "{{").replace("}", "}}")
