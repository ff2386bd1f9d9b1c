"""What `torch_op` has made, each by a name of its own, since a graph can hold no object."""

from typing import Any
from weakref import WeakValueDictionary

KERNEL_OPS: WeakValueDictionary[str, Any] = WeakValueDictionary()
