"""The process of one replay. It reads a request, and writes lines of JSON: progress, then how it ended.

Progress that nobody reads any more ends it, so it does not outlive a controller that was killed.
"""

import gc
import json
import signal
import sys
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

from runyard.app.history.stored import HistoryError, trace_jobs
from runyard.app.whatif.fleet import known_fleet
from runyard.app.whatif.report import replay_document
from runyard.config.errors import ConfigError
from runyard.config.scenario import load_scenario
from runyard.host.errors import HostError
from runyard.replay.trace import Trace
from runyard.replay.whatif.play import play
from runyard.replay.whatif.setup import setup_of

MOST_JOBS = 50_000  # the newest; `runyard replay` takes any number
TELL_EVERY_S = 0.2


class _Teller:
    def __init__(self, replays: int) -> None:
        self.finished = 0
        self._replays = replays
        self._told_at = 0.0

    def __call__(self, ended: int, total: int) -> None:
        if time.monotonic() >= self._told_at + TELL_EVERY_S:
            self._told_at = time.monotonic()
            _tell(done=(self.finished + ended / max(total, 1)) / self._replays)


def _tell(**word: object) -> None:
    print(json.dumps(word), flush=True)


def _replay(request: dict[str, Any]) -> dict[str, Any]:
    config = request["config"] and Path(request["config"])
    scenarios = [load_scenario(config)]
    if request["proposal"]:
        scenarios.append(load_scenario(config, request["proposal"]))
    settings = scenarios[0].settings
    known = known_fleet(settings, request["state"])
    setups = [setup_of(scenario, known) for scenario in scenarios]
    stored = trace_jobs(replace(settings, state_dir=Path(request["store"])), request["since"], ())
    trace = Trace(list(deque(stored, MOST_JOBS)), {})
    gc.freeze()
    teller, results = _Teller(len(setups)), []
    for setup in setups:
        results.append(play(setup, trace.jobs, teller))
        teller.finished += 1
    return replay_document(trace, setups[0], results[0], results[1] if results[1:] else None)


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        _tell(result=_replay(json.load(sys.stdin)))
    except (ConfigError, HistoryError, HostError) as error:
        _tell(error=str(error))
