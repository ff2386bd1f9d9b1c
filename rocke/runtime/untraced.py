"""Calls a function out of `torch.compile`'s sight, which breaks the graph.

Import this where `is_under_dynamo()` holds: dynamo cannot trace `disable`, but it runs an import.
"""

import sys
from collections.abc import Callable
from typing import Any


def _call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords)


untraced: Callable[..., Any] = sys.modules["torch"].compiler.disable(_call)
