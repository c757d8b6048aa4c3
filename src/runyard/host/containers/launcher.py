"""The launcher that gives each runner a fresh container. No call of the agent's thread leaves the process."""

import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from runyard.config.settings import Images
from runyard.core.hosts import Phase, RunnerReport
from runyard.host.containers.cell import Cell
from runyard.host.containers.platform import LAUNCHERS, Platform
from runyard.host.containers.script import start_script
from runyard.host.containers.survey import Survey
from runyard.host.launcher import CONTAINER_HANDLE, Instance, Launch, Launcher, Readiness, Sighting
from runyard.host.layout import Layout
from runyard.host.processes import keep_log


class ContainerLauncher:
    shares_folders = False

    def __init__(
        self,
        platform: Platform,
        images: Images,
        env: Mapping[str, str],
        layout: Layout,
        processes: Launcher,
        wake: Callable[[], None],
    ) -> None:
        """`processes` takes back the runners from before the host had containers."""
        self._processes = processes
        self._platform = platform
        self._images = images
        self._env = env
        self._layout = layout
        self._survey = Survey(platform, {images.default, *(image.name for image in images.others)}, wake)
        self._launches = ThreadPoolExecutor(LAUNCHERS, "launch")

    def open(self) -> None:
        self._survey.open()

    def close(self) -> None:
        self._launches.shutdown(cancel_futures=True)
        self._survey.close()

    @property
    def readiness(self) -> Readiness:
        if trouble := self._survey.trouble:
            return Readiness(trouble.problem)
        problems = self._survey.image_problems
        lacking = [image for image in self._images.others if image.name in problems]
        return Readiness(
            problems.get(self._images.default),
            problems[lacking[0].name] if lacking else None,
            frozenset().union(*(image.labels for image in lacking)),
        )

    def prepare(self, program: Path) -> None:
        pass

    def refresh(self) -> None:
        self._survey.refresh()

    def strays(self) -> list[tuple[RunnerReport, str]]:
        return [(runner, CONTAINER_HANDLE) for runner in self._survey.strays()]

    def create(self, launch: Launch) -> Instance:
        order, cell = launch.order, Cell(self._platform, launched=False)
        runner = RunnerReport(order.name, order.scope, order.github_id, order.lanes, Phase.STARTING)
        make = partial(self._platform.make, runner, self._images.chosen_by(order.labels), launch.program)
        script = start_script(order.jit_config, {**launch.env, **self._env})

        def release() -> Future[None]:
            self._survey.add(order.name, cell)
            return self._launches.submit(cell.launch, make, script)

        return _Contained(order.name, cell, self._survey, self._layout, release)

    def find(self, name: str, handle: str) -> Instance:
        if handle not in ("", CONTAINER_HANDLE):
            return self._processes.find(name, handle)
        cell = Cell(self._platform, launched=bool(handle))
        if handle:
            self._survey.add(name, cell)
        else:  # it was never released, so there is nothing
            cell.clean()
        return _Contained(name, cell, self._survey, self._layout)


class _Contained:
    handle = CONTAINER_HANDLE
    owners: tuple[str, ...] = ()

    def __init__(
        self,
        name: str,
        cell: Cell,
        survey: Survey,
        layout: Layout,
        release: Callable[[], Future[None]] | None = None,
    ) -> None:
        self._name = name
        self._cell = cell
        self._survey = survey
        self._layout = layout
        self._release = release

    def release(self) -> None:
        assert self._release
        self._release().add_done_callback(lambda _: self._survey.hurry())
        self._release = None  # it holds the keys

    def look(self, thorough: bool) -> Sighting:
        return self._survey.sighting(self._cell)

    def signal(self, kill: bool) -> None:
        self._cell.signal(kill)
        self._survey.hurry()

    def last_output(self) -> str:
        return "\n".join(self._cell.last_lines)

    def clean(self) -> None:
        if output := self._cell.output:
            with contextlib.suppress(OSError):  # a full disk must not keep the container
                keep_log(self._layout, self._layout.runner(self._name), output.encode())
        self._cell.clean()
