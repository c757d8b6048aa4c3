"""Every place on a host where jobs leave things. Making one writes nothing."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from runyard.core.hosts import Cache
from runyard.host.browsers import PATH_VARIABLE
from runyard.host.errors import HostError
from runyard.host.hook.disk import GB
from runyard.host.layout import HostPaths
from runyard.host.standing.census import Census
from runyard.host.standing.files import work_folder
from runyard.host.standing.roll import Enrolled, Roll
from runyard.host.trees import measure, subfolders
from runyard.host.upkeep.litter import Litter
from runyard.host.upkeep.own import own_litter
from runyard.host.upkeep.shared import Home, home_of, shared_litter
from runyard.host.upkeep.standing import standing_litter


@dataclass(frozen=True, slots=True)
class Grounds:
    paths: HostPaths
    jobs: Home  # of single-use runners
    in_images: bool = False  # they run in containers or pods, and never see that home

    def standing(self) -> list[Enrolled]:
        return Roll(self.paths.base.parent).read()

    def standing_homes(self) -> Iterator[tuple[Enrolled, Home]]:
        """Less the runners whose folders cannot be read."""
        census = Census().take()
        for runner in self.standing():
            with contextlib.suppress(OSError, HostError):
                yield runner, home_of(runner, self.jobs, census)

    def homes(self) -> list[Home]:
        homes = [] if self.in_images else [self.jobs]
        homes += [home for _, home in self.standing_homes()]
        if PATH_VARIABLE in self.jobs.env:  # the usual cache may be left from before
            homes.append(Home(self.jobs.uid, self.jobs.env | {PATH_VARIABLE: ""}))
        return list({(home.folder, home.browsers): home for home in homes}.values())

    def searches(self, logs_before: float) -> Iterator[Callable[[], Iterator[Litter]]]:
        """Apart, so that one that fails stops no other."""
        census = Census()  # each later look then reads only the processes that are new
        yield partial(own_litter, self.paths)
        for runner in self.standing():
            yield partial(standing_litter, self.paths, runner, census, logs_before)
        for home in self.homes():
            yield partial(shared_litter, self.paths, home, census)

    def browser_caches(self) -> list[Cache]:
        own = self.paths.browsers
        folders = {own / scope: f"browsers of {unquote(scope)}" for scope in subfolders(own)}
        return _sized(folders | {cache: str(cache) for home in self.homes() if (cache := home.browsers)})

    def caches(self) -> list[Cache]:
        """The biggest first. Slow: it reads every folder."""
        work = self.paths.work
        folders = {
            work / owner / repo: f"work folders of {owner}/{repo}"
            for owner in subfolders(work)
            for repo in subfolders(work / owner)
        }
        folders |= {home.derived_data: str(home.derived_data) for home in self.homes()}
        for runner in self.standing():
            with contextlib.suppress(OSError, HostError):
                folders[work_folder(runner.folder)] = f"work folder of {runner.name}"
        return sorted([*self.browser_caches(), *_sized(folders)], key=lambda cache: -cache.gb)


def _sized(folders: dict[Path, str]) -> list[Cache]:
    caches = []
    for folder, name in folders.items():
        with contextlib.suppress(OSError):
            caches.append(Cache(name, round(measure(folder, *subfolders(folder)).size_bytes / GB, 3)))
    return [cache for cache in caches if cache.gb]
