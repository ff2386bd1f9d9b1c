"""Builds a library kernel once for all the calls whose arguments show the same facts."""

import warnings
from collections.abc import Sequence
from typing import Any

from rocke.runtime.built import BuiltKernel
from rocke.runtime.kernel import Kernel


def variant(kernel: Kernel, args: Sequence[Any], **keywords: Any) -> BuiltKernel:
    with warnings.catch_warnings():
        # A candidate that spills loses its rank. Only one that is chosen is worth a warning.
        warnings.filterwarnings("ignore", ".* spills ", RuntimeWarning)
        return kernel._variant(kernel._request(args, keywords, None))[1]
