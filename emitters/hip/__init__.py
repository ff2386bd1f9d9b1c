"""Lane IR as HIP."""

from .kernel import emit

__all__ = ["emit"]
