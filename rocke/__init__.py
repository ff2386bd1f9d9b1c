"""rocke: a tile-kernel language and compiler for GPU matrix instructions.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

import typing as _typing
from importlib import import_module as _import_module

from rocke import _checkout

__version__ = "0.1.0"

_checkout.expose_sibling_packages()

# Names load on first use, so that a catalog query pays for neither numpy nor LLVM.
_HOMES = {
    "rocke.errors": "AmbiguousAtomError CompileError ContractError DeviceError InputError "
    "RockeError SimulationError",
    "rocke.dtypes": "normalize_dtype",
    "rocke.catalog": "ANY_SCALES UNSCALED ArchTarget MmaOp MmaScaleBlockK MmaScaleDType "
    "known_arches",
    "rocke.formats": "BlockFormat ScaledTensor ScaleLayout ScaleMode",
    "rocke.checkpoints.checkpoint": "load_checkpoint",
    "rocke.language.functions": "Const abs arange cdiv erf exp exp2 floor full log log2 max "
    "maximum min "
    "minimum mma program_id quantize rsqrt sqrt static_range sum tanh where "
    "zeros",
    "rocke.language.memory": "atomic_add barrier gather load scatter shared store",
    "rocke.language.fragments": "from_fragment to_fragment",
    "rocke.library.attention": "attention",
    "rocke.library.matmul.api": "MatmulPlan grouped_matmul matmul plan_matmul",
    "rocke.library.convert_scales": "convert_scales",
    "rocke.library.tuning.autotune": "autotune",
    "rocke.runtime.arguments": "spec",
    "rocke.jit.built": "BuiltKernel",
    "rocke.jit.builder": "Builder",
    "rocke.jit.kernel": "Kernel kernel load_kernel parse_kernel",
    "rocke.torch_ops": "torch_matmul",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)

if _typing.TYPE_CHECKING:
    from rocke.catalog import (
        ANY_SCALES as ANY_SCALES,
        UNSCALED as UNSCALED,
        ArchTarget as ArchTarget,
        MmaOp as MmaOp,
        MmaScaleBlockK as MmaScaleBlockK,
        MmaScaleDType as MmaScaleDType,
        known_arches as known_arches,
    )
    from rocke.checkpoints.checkpoint import load_checkpoint as load_checkpoint
    from rocke.dtypes import normalize_dtype as normalize_dtype
    from rocke.errors import (
        AmbiguousAtomError as AmbiguousAtomError,
        CompileError as CompileError,
        ContractError as ContractError,
        DeviceError as DeviceError,
        InputError as InputError,
        RockeError as RockeError,
        SimulationError as SimulationError,
    )
    from rocke.formats import (
        BlockFormat as BlockFormat,
        ScaledTensor as ScaledTensor,
        ScaleLayout as ScaleLayout,
        ScaleMode as ScaleMode,
    )
    from rocke.jit.builder import Builder as Builder
    from rocke.jit.built import BuiltKernel as BuiltKernel
    from rocke.jit.kernel import (
        Kernel as Kernel,
        kernel as kernel,
        load_kernel as load_kernel,
        parse_kernel as parse_kernel,
    )
    from rocke.language.fragments import from_fragment as from_fragment, to_fragment as to_fragment
    from rocke.language.functions import (
        Const as Const,
        abs as abs,
        arange as arange,
        cdiv as cdiv,
        erf as erf,
        exp as exp,
        exp2 as exp2,
        floor as floor,
        full as full,
        log as log,
        log2 as log2,
        max as max,
        maximum as maximum,
        min as min,
        minimum as minimum,
        mma as mma,
        program_id as program_id,
        quantize as quantize,
        rsqrt as rsqrt,
        sqrt as sqrt,
        static_range as static_range,
        sum as sum,
        tanh as tanh,
        where as where,
        zeros as zeros,
    )
    from rocke.language.memory import (
        atomic_add as atomic_add,
        barrier as barrier,
        gather as gather,
        load as load,
        scatter as scatter,
        shared as shared,
        store as store,
    )
    from rocke.library.attention import attention as attention
    from rocke.library.convert_scales import convert_scales as convert_scales
    from rocke.library.matmul.api import (
        MatmulPlan as MatmulPlan,
        grouped_matmul as grouped_matmul,
        matmul as matmul,
        plan_matmul as plan_matmul,
    )
    from rocke.library.tuning.autotune import autotune as autotune
    from rocke.runtime.arguments import spec as spec
    from rocke.torch_ops import torch_matmul as torch_matmul
else:

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            ours = {"jit": "kernel", "constexpr": "Const"}.get(name)
            advice = f"; write rocke.{ours}" if ours else ""
            raise AttributeError(f"module 'rocke' has no attribute {name!r}{advice}")
        value = globals()[name] = getattr(_import_module(_HOME_OF[name]), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
