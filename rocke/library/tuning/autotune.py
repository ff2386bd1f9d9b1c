"""`autotune`: builds a problem's likeliest kernels, checks and times them, and tables the best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rocke.catalog.target import processor_of, targets_for
from rocke.errors import CompileError, ContractError, DeviceError, InputError, SimulationError
from rocke.files import StrPath, checked_path
from rocke.jit.internal import PortableKernel, prepared_launch
from rocke.jit.target import default_target_name
from rocke.jit.tuning.cold_timer import Timer, cold_timer
from rocke.jit.tuning.sweep import check_executor, progress_bar, run_jobs
from rocke.library.matmul import tables
from rocke.library.matmul.api import MatmulOptions, forget_plans, make_request
from rocke.library.matmul.candidate import Candidate, as_planned
from rocke.library.matmul.config import Config
from rocke.library.matmul.cost_model import Estimate, estimate, ranked
from rocke.library.matmul.problem import Operands
from rocke.library.matmul.selection import Request, choose
from rocke.library.tuning import verify
from rocke.runtime.arguments import Spec, describe
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.gpu.devices import find_gpu
from rocke.runtime.gpu.driver import Gpu
from rocke.runtime.placement import gpu_for
from rocke.validation import positive_integer, truth

_TILES_ON_GPU = 4
_TILES_ON_SIMULATOR = 1
_REPEATED_TILE_PENALTY = 1.1


class Trial(NamedTuple):
    kernel: str
    microseconds: float | None
    """Measured on a GPU, or None."""
    refusal: str | None
    """Why the kernel is out, or None."""


@dataclass(frozen=True)
class Tuning:
    """What `autotune` found. `trials` has the best first, and the refused last."""

    trials: tuple[Trial, ...]
    summary: str

    @property
    def kernel(self) -> str:
        """The best kernel's name."""
        return self.trials[0].kernel

    @property
    def measured(self) -> bool:
        return self.trials[0].microseconds is not None

    def __str__(self) -> str:
        width = max(len(trial.kernel) for trial in self.trials)
        lines = [self.summary]
        for trial in self.trials:
            if trial.refusal:
                outcome = f"out: {trial.refusal}"
            elif trial.microseconds is None:
                outcome = "right"
            else:
                outcome = f"{trial.microseconds:9.2f} us"
            lines.append(f"  {trial.kernel:{width}}  {outcome}")
        return "\n".join(lines)


def autotune(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: object = None,
    bias: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Any = None,
    offsets: Any = None,
    split_k: int | str | None = None,
    native: bool = False,
    target: object = None,
    device: str | None = None,
    candidates: int | Iterable[str] = 24,
    executor: Executor | None = None,
    table: StrPath | None = None,
    progress: bool = True,
) -> Tuning:
    """Find the best kernel for `matmul` with these arrays or specs, which it leaves unchanged.

    `candidates` is how many of the model's favourites to try, or a list of names. They compile on
    `executor`. With a GPU of the target they are checked and timed there; without one, or with
    device="sim", the simulator checks them and the model ranks. The best goes to `table`, by
    default the one that `matmul` reads.
    """
    given = Operands(a, b, out, bias, c, alpha, beta, offsets)
    check_executor(executor)
    gpu = _gpu(given, target, device)
    options = MatmulOptions(
        out_dtype, split_k, native, target=target, device=gpu.kind if gpu else None
    )
    request = make_request(given, options)
    if 0 in request.problem.out_shape:
        raise InputError(
            f"there is nothing to tune in {request.problem}", fix="use sizes above zero"
        )
    path = tables.user_table() if table is None else checked_path(table)
    if path is not None:
        tables.read_table(path)  # A bad table is refused before the work, not after it.
    configs = _configs(request, candidates)
    steps = len(configs) * (2 if gpu else 1)
    with progress_bar(truth(progress, "progress"), "tuning", steps) as advance:
        built, refused = _build_all(request, configs, executor, gpu is None, advance)
        if gpu:
            with cold_timer(gpu) as timer:
                trials = _timed(request, built, gpu, timer, advance)
        else:
            trials = _modelled(request, built)
    trials += refused
    if trials[0].refusal:
        raise CompileError(
            f"every candidate is out; for {trials[0].kernel}: {trials[0].refusal}",
            fix="try more candidates, or others",
        )
    return Tuning(tuple(trials), _record(request, trials[0], gpu, path))


def _gpu(given: Operands, target: object, device: str | None) -> Gpu | None:
    arguments = {n: describe(n, x) for n, x in (("a", given.a), ("b", given.b))}
    if (gpu := gpu_for(arguments, device)) or device == "sim":
        return gpu
    gpu = find_gpu()
    wanted = getattr(target, "target_id", target) or default_target_name()
    if gpu and wanted and str(wanted).split(":")[0] not in targets_for(processor_of(gpu.target)):
        return None
    return gpu


def _configs(request: Request, candidates: int | Iterable[str]) -> list[Config]:
    if isinstance(candidates, Iterable) and getattr(candidates, "shape", None) != ():
        names = [candidates] if isinstance(candidates, str) else list(candidates)
        positive_integer(len(names), "the number of candidates")
        return list(dict.fromkeys(map(Config.parse, names)))
    count = positive_integer(candidates, "candidates")
    usual = choose(request, use_tables=False).candidate
    problem = as_planned(request.problem)
    order = ranked(problem, usual.method, request.machine, request.split_k, explore=True)
    # The model is least sure between tiles, so each one's later variants make room for others.
    seen: Counter[tuple[int, ...]] = Counter()
    spread = []
    for modelled, config in order:
        tile = config.bm, config.bn, config.waves
        cycles = modelled.cycles * _REPEATED_TILE_PENALTY ** seen[tile]
        spread.append((modelled.is_crowded, cycles, config))
        seen[tile] += 1
    return list(dict.fromkeys([usual.config, *(config for *_, config in sorted(spread))]))[:count]


def _without_contents(name: str, operand: Any) -> Any:
    if operand is None or name in ("alpha", "beta"):
        return operand
    argument = describe(name, operand)
    memrefs = {
        part: memory._replace(array=None, device=None, stream=None)
        for part, memory in argument.memrefs.items()
    }
    return Spec(argument._replace(memrefs=memrefs, number=None))


def _build(request: Request, config: Config, simulate: bool) -> list[PortableKernel] | str:
    """One job of a sweep, which may run on another machine. Returns the kernels, or why not."""
    try:
        if not request.allows(config):
            return "it goes against split_k or native"
        candidate = request.build(config)
        if candidate.spilled_bytes:
            return f"it spills {candidate.spilled_bytes} bytes a lane"
        if simulate:
            verify.check(candidate, request.operands, "sim", _TILES_ON_SIMULATOR)
    except (CompileError, ContractError, SimulationError) as error:
        return error.fact
    return [PortableKernel.of(built) for built in candidate.builts]


def _build_all(
    request: Request,
    configs: Sequence[Config],
    executor: Executor | None,
    simulate: bool,
    advance: Callable[[], None],
) -> tuple[list[Candidate], list[Trial]]:
    specs = Operands(*(_without_contents(*item) for item in request.operands._asdict().items()))
    job = request._replace(operands=specs)
    outcomes = run_jobs(_build, [(job, config, simulate) for config in configs], executor, advance)
    built = []
    refused = []
    for config, outcome in zip(configs, outcomes, strict=True):
        if isinstance(outcome, str):
            refused.append(Trial(str(config), None, outcome))
        else:
            builts = [portable.restored(request.machine.target) for portable in outcome]
            built.append(request.build(config, builts))
    return built, refused


def _modelled(request: Request, built: Sequence[Candidate]) -> list[Trial]:
    def rank(candidate: Candidate) -> tuple[int, Estimate]:
        problem = as_planned(request.problem)
        method = candidate.method
        return request.methods().index(method), estimate(
            problem, method, request.machine, candidate.config
        )

    return [Trial(str(candidate.config), None, None) for candidate in sorted(built, key=rank)]


def _timed(
    request: Request,
    built: Sequence[Candidate],
    gpu: Gpu,
    timer: Timer,
    advance: Callable[[], None],
) -> list[Trial]:
    operands = request.operands
    problem = request.problem
    if any(isinstance(operand, Spec) for operand in operands._replace(out=None)):
        operands = verify.sample(operands, problem)
    elif isinstance(operands.out, Spec):
        operands = operands._replace(
            out=empty_like_kind(operands.a, problem.out_shape, problem.out_dtype)
        )
    else:
        # The caller's output is left alone. This one is on the host, and is copied in once.
        only_out = Operands(None, None, operands.out)
        operands = operands._replace(out=verify.sample(only_out, problem._replace(groups=None)).out)
    trials = []
    for candidate in built:
        try:
            verify.check(candidate, request.operands, gpu.kind, _TILES_ON_GPU)
            seconds = _time(candidate, operands, gpu, timer)
            trials.append(Trial(str(candidate.config), 1e6 * seconds, None))
        except ContractError as error:
            trials.append(Trial(str(candidate.config), None, error.fact))
        except DeviceError as error:
            raise DeviceError(
                f"while trying {candidate.config}: {error.fact}", fix=error.fix
            ) from None
        advance()
    return sorted(trials, key=lambda trial: (trial.refusal is not None, trial.microseconds or 0))


def _time(candidate: Candidate, operands: Operands, gpu: Gpu, timer: Timer) -> float:
    args = candidate.arguments(operands, gpu.kind)
    with ExitStack() as stack:
        launches = [
            stack.enter_context(prepared_launch(built, workgroups, args, gpu.kind))
            for built, workgroups in candidate.launches
        ]
        return timer(lambda: [launch() for launch in launches])


def _record(request: Request, best: Trial, gpu: Gpu | None, path: Path | None) -> str:
    """Save the best kernel in the tuning table, and say what was done."""
    basis = f"checked and timed on {gpu}"
    if gpu is None:
        basis = "checked on the simulator and ranked by the model: nothing was timed"
    seconds = None if best.microseconds is None else best.microseconds / 1e6
    entry = tables.TuningEntry.of(
        request.problem, request.machine, Config.parse(best.kernel), seconds
    )
    if path is None:
        outcome = f"not saved, since {tables.VARIABLE} is empty"
    elif tables.record(path, entry):
        outcome = f"saved in {path}"
        forget_plans()
    else:
        outcome = f"not saved, since {path} has a measured entry for this problem"
    where = f"{request.problem}, on {request.machine.target.target_id}"
    return f"{where}\n{basis}\nbest: {best.kernel}, {outcome}"
