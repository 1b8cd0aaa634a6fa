"""python -m benchmarks.audit [MODEL...] [--device cuda] [--trials 20]"""

import argparse
import time
from collections import Counter

import torch
from torch.utils.module_tracker import ModuleTracker

import kernelproof as kp

from . import faults
from .coverage import FlopCoverage
from .models import MODELS, Model, load


def honest(model: Model, verbose: bool) -> str:
    plain, audited = model.fresh().step(), model.fresh()
    started = time.perf_counter()
    with kp.audit() as audit, FlopCoverage(audit) as flops:
        computed = audited.step()
    seconds = time.perf_counter() - started
    if verbose:
        print(audit)
    calls = audit.judged + sum(audit.not_judged.values())
    verdicts = Counter(failure.report.verdict for failure in audit.failures)
    return (
        f"{audit.judged} of {calls} calls judged ({audit.judged / calls:.1%}) beside {audit.repeated} repeats, "
        f"{flops.judged / flops.total:.2%} of FLOPs, {verdicts['wrong']} wrong, {verdicts['imprecise']} imprecise, "
        f"same bits: {all(map(torch.equal, plain, computed))}, {seconds:.1f} s"
    )


def finds_fault(model: Model, calls: int, seed: int) -> bool:
    """The fault's call must be the only one that is wrong. PyTorch's tracker says which modules were running."""
    target, fault = faults.draw(calls, seed)
    planter, running, trial = faults.Planter(target, faults.FAULTS[fault]), set(), model.fresh()
    with ModuleTracker() as tracker, planter, kp.audit() as audit:
        planter.on_planting = lambda: running.update(tracker.parents)
        trial.step(update=False)
    wrong = [failure for failure in audit.failures if failure.report.verdict == "wrong"]
    found = len(wrong) == 1 and wrong[0].name == planter.planted_in and wrong[0].module in running
    print(
        f"  {'found' if found else 'MISSED'}: {fault}, in {planter.planted_in}, call {target}: {wrong[:3]}", flush=True
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=" or ".join(MODELS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", action="append", choices=["float32", "autocast"], help="default: both")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--size", type=int, help="the images' side, or the number of tokens")
    parser.add_argument("--trials", type=int, help="plant a fault in each of this many steps")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--verbose", action="store_true", help="print each audit")
    options = parser.parse_args()
    torch.backends.cudnn.deterministic = True  # Otherwise two plain steps differ too.
    for name in options.models:
        for dtype in options.dtype or ("float32", "autocast"):
            sizes = options.batch, options.size
            model = load(name, options.device, dtype == "autocast", not options.random_weights, *sizes)
            if options.trials:
                counted = model.fresh()
                with faults.Planter() as counter:
                    counted.step(update=False)
                seeds = range(options.seed, options.seed + options.trials)
                outcome = f"{sum(finds_fault(model, counter.calls, seed) for seed in seeds)} of {len(seeds)} found"
            else:
                outcome = honest(model, options.verbose)
            print(f"{name}, {dtype}: {outcome}", flush=True)


main()
