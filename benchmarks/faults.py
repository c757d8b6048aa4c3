"""The fault simulation's full set of seeds, on all cores. A failure prints the command that repeats it."""

import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import Figures
from runyard.replay.simulation.run import FIRST_POOLED_SEED, Summary, simulate

SEEDS = 2_000
POOLED_SEEDS = 1_000


def run(traces: Path | None) -> Figures:
    seeds = [*range(SEEDS), *range(FIRST_POOLED_SEED, FIRST_POOLED_SEED + POOLED_SEEDS)]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(_try, seeds, chunksize=10))
    passed = [summary for summary in results if summary]
    failed = [str(seed) for seed, summary in zip(seeds, results, strict=True) if summary is None]
    figures: Figures = {
        "seeds": len(results),
        "with pools (seeds)": POOLED_SEEDS,
        "failures (seeds)": len(failed),
        "jobs": sum(summary.jobs for summary in passed),
        "on standing runners (jobs)": sum(summary.standing_jobs for summary in passed),
        "instances": sum(summary.instances for summary in passed),
        "re-runs (runs)": sum(summary.reruns for summary in passed),
        "killed and reported, not re-run (jobs)": sum(summary.not_rerun.total() for summary in passed),
        "faults and operators' acts": sum(summary.events.total() for summary in passed),
        "DELETEs (calls)": sum(summary.deletes for summary in passed),
        "lost races (jobs)": sum(summary.races_lost for summary in passed),
    }
    return figures | {"failed seeds": " ".join(failed)} if failed else figures


def _try(seed: int) -> Summary | None:
    try:
        return simulate(seed)
    except Exception as error:
        print(*traceback.format_exception_only(error), sep="", end="", file=sys.stderr, flush=True)
        return None
