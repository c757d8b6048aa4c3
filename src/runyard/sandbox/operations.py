"""What makes a method an operation of the control API."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from runyard.sandbox.face.site import Site
from runyard.sandbox.model import Job, Refused, Repo, Run

P = ParamSpec("P")
K = TypeVar("K")
T = TypeVar("T")
C = TypeVar("C", bound="Controls")

OPERATIONS: set[str] = set()


class Controls:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._github = site.github

    def _repo(self, name: str) -> Repo:
        return known(self._github.repos, name.lower(), "repository")

    def _job(self, job_id: int) -> Job:
        return known(self._github.runs.jobs, job_id, "job")

    def _run(self, run_id: int) -> Run:
        return known(self._github.runs.by_id, run_id, "run")


def operation(method: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    OPERATIONS.add(method.__name__)

    @wraps(method)
    def then_pump(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(self, *args, **kwargs)
        finally:
            self._site.pump()

    return then_pump


def known(index: dict[K, T], key: K, kind: str) -> T:
    if key not in index:
        raise Refused(404, f"The sandbox has no {kind} {key!r}.")
    return index[key]
