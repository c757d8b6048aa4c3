"""Playwright's caches. An install in one that is shared can remove a browser from under another job."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from runyard.app.doctor.findings import Finding, Level
from runyard.app.doctor.visit import Visit
from runyard.app.naming import some_sorted
from runyard.host.browsers import PATH_VARIABLE, USUAL_NAME
from runyard.host.standing.roll import Enrolled
from runyard.host.upkeep.litter import DIRLOCK_STALE_S, Guard, dirlock_in


def caches(visit: Visit) -> Iterator[Finding]:
    grounds = visit.grounds
    if PATH_VARIABLE in grounds.jobs.env and grounds.jobs.browsers and visit.here.host.spec.slots > 1:
        says = f"All single-use runners share {grounds.jobs.browsers}"
        yield Finding(Level.WARNING, "browsers-shared", says, f"Take {PATH_VARIABLE} out of host.env")
    users: defaultdict[Path, list[Enrolled]] = defaultdict(list)
    for runner, home in grounds.standing_homes():
        if cache := home.browsers:
            users[cache.resolve()].append(runner)
    yield from (_shared(cache, runners) for cache, runners in users.items() if len(runners) > 1)
    for cache in filter(None, (home.browsers for home in grounds.homes())):
        for lock in dirlock_in(cache, Guard()):
            if (lock.used_at or 0) < time.time() - DIRLOCK_STALE_S:
                says = f"{lock.path} is left from an install that died"
                yield Finding(Level.WARNING, "stale-dirlock", says, "Run `runyard cleanup --apply`")
    sized = [Finding(Level.OK, "browser-cache", f"{c.name}: {c.gb:.2f} GB") for c in grounds.browser_caches()]
    yield from sized or [Finding(Level.OK, "no-browser-cache", "No browser is kept on this machine")]


def _shared(cache: Path, runners: list[Enrolled]) -> Finding:
    is_used = os.path.exists(cache)
    return Finding(
        Level.WARNING if is_used else Level.OK,
        "browsers-shared",
        f"{some_sorted(runner.name for runner in runners)} {'share' if is_used else 'would share'} {cache}",
        f"Give each its own in its .env, as {PATH_VARIABLE}={runners[0].folder}/_browsers, and restart it",
    )


def named_by(visit: Visit, repo: str, files: Mapping[str, bytes]) -> Iterator[Finding]:
    names = [Path(name).name for name, content in files.items() if USUAL_NAME.encode() in content]
    if names and visit.here.host.spec.slots > 1 and not visit.here.host.launcher:
        says = (
            f"{repo} {some_sorted(names)}: a job that names Playwright's usual cache "
            "shares it with other such jobs"
        )
        fix = "Drop that caching for self-hosted jobs, and always run `playwright install`: runyard keeps it"
        yield Finding(Level.WARNING, "browsers-named", says, fix, check="browsers")
