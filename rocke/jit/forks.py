"""Frees the locks that a forked child would otherwise wait on for ever.

Before Python 3.12, each `cached_property` has one lock for all instances, which stays held in a
child if another thread was computing that property at the fork.
"""

import os
import sys
from functools import cached_property
from threading import RLock


def _renew_property_locks() -> None:
    modules = [module for name, module in sys.modules.items() if name.startswith("rocke.")]
    for module in modules:
        for owner in (each for each in vars(module).values() if isinstance(each, type)):
            for member in vars(owner).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = RLock()


def protect_children() -> None:
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
