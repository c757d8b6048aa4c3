import argparse
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import psutil

import benchmarks
from benchmarks import Figures

Benchmark = Callable[[Path | None], Figures]


def main() -> None:
    modules = [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name[0] != "_"]
    parser = argparse.ArgumentParser("python -m benchmarks", description="Measure runyard on this machine.")
    parser.add_argument("--traces", type=Path, metavar="DIR", help="a folder of job histories")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(modules)}, or a part: live.idle. Default: all."
    )
    options = parser.parse_args()
    if options.traces and not options.traces.is_dir():
        parser.error(f"--traces: {options.traces} is not a folder")
    try:
        chosen = {name: _find(name, modules) for name in options.names or modules}
    except LookupError as error:
        parser.error(str(error))
    if len(chosen) == 1:
        sys.exit(0 if _run(*chosen.popitem(), options.traces) else 1)
    # Each in a process of its own, or it would carry the heap of those before it, and count it in its peak.
    alone = [sys.executable, "-m", "benchmarks", *([f"--traces={options.traces}"] if options.traces else [])]
    if failed := [name for name in chosen if subprocess.call([*alone, name])]:
        sys.exit(f"Failed: {', '.join(failed)}")


def _find(name: str, modules: list[str]) -> Benchmark:
    module_name, _, part = name.partition(".")
    if module_name not in modules:
        raise LookupError(f"no benchmark {name}; choose from {', '.join(modules)}")
    module = importlib.import_module(f"benchmarks.{module_name}")
    parts = getattr(module, "PARTS", {})
    if part and part not in parts:
        raise LookupError(f"{module_name} has no part {part}; it has {', '.join(parts) or 'none'}")
    return parts[part] if part else module.run


def _run(name: str, benchmark: Benchmark, traces: Path | None) -> bool:
    print(f"\n{name} ({_machine()}, load average {os.getloadavg()[0]:.1f})", flush=True)
    began = time.monotonic()
    try:
        figures = benchmark(traces)
    except KeyboardInterrupt:
        raise
    except BaseException:  # a wait that runs out raises pytest's failure, which is no Exception
        traceback.print_exc()
        return False
    width = max(map(len, figures), default=0)
    for figure, value in figures.items():
        print(f"  {figure:{width}}  {_shown(value)}")
    print(f"  took {time.monotonic() - began:.0f} s", flush=True)
    return True


def _shown(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _machine() -> str:
    return (
        f"{platform.system()} {platform.release()} on {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


if __name__ == "__main__":
    main()
