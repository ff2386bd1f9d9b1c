"""Lane IR as LLVM IR."""

from .kernel import emit

__all__ = ["emit"]
