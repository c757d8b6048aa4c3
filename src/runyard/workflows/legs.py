"""The jobs that a workflow would queue: on each occasion, through reusable workflows and matrices."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runyard.workflows.expressions import UNKNOWN, Context, Partial, combine, may_hold, options, resolve
from runyard.workflows.matrix import MOST_LEGS, expand, has_known_size
from runyard.workflows.occasions import Occasion, default_inputs, occasions
from runyard.workflows.reader import Table, Unreadable, as_text, listed, number_in, table
from runyard.workflows.workflow import Workflow

MOST_NESTED = 10  # GitHub's limit for workflows that call each other
MOST_WALKED = 20_000  # jobs and legs of one file, over all its occasions
VALUES_PER_JOB = 20  # as much work as a job is

_DESPITE_SKIPS = re.compile(r"\b(always|cancelled|failure)\s*\(", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Job:
    workflow: Workflow
    key: str

    @property
    def table(self) -> Table:
        return table(self.workflow.document["jobs"][self.key])

    def line(self, key: str = "") -> int:
        return self.table.lines.get(key) or int(self.workflow.document["jobs"].lines[self.key])


@dataclass(frozen=True, slots=True)
class Ask:
    """What a job asks of a runner."""

    labels: frozenset[str]
    group: str = ""


@dataclass(frozen=True, slots=True)
class Call:
    job: Job
    context: Context
    at_once: float  # legs of its matrix
    too_wide: bool
    is_sized: bool  # the number of its legs is known


@dataclass(frozen=True, slots=True)
class Leg:
    occasion: Occasion
    calls: tuple[Call, ...]  # the callers, and then the job itself
    asks: tuple[Ask | None, ...]  # several where a condition chooses; None where it cannot be resolved
    certain: bool  # it has one ask, and no `exclude` may have removed it

    @property
    def job(self) -> Job:
        return self.calls[-1].job

    def resolved(self, key: str) -> Any:
        return resolve(self.job.table.get(key), self.calls[-1].context)


def all_legs(
    workflows: Mapping[str, Workflow], repo: str
) -> Iterator[tuple[Workflow, list[Leg] | Unreadable]]:
    """A reusable workflow is judged by its callers' inputs, or by its defaults if it has none here."""
    called = {
        _callee(job, workflows) for each in workflows.values() for job in each.document["jobs"].values()
    }
    for workflow in workflows.values():
        walk = _Walk(workflows)
        try:
            for occasion in occasions(workflow, repo):
                if occasion.event != "workflow_call" or workflow not in called:
                    walk.through(workflow, occasion, occasion.context, (), True)
        except Unreadable as error:
            yield workflow, error
        except RecursionError:
            yield workflow, Unreadable("its expressions give values that are nested too deeply; flatten them")
        else:
            yield workflow, walk.legs


@dataclass(slots=True)
class _Walk:
    workflows: Mapping[str, Workflow]
    legs: list[Leg] = field(default_factory=list)
    walked: int = 0

    def through(
        self, workflow: Workflow, occasion: Occasion, context: Context, callers: tuple[Call, ...], exact: bool
    ) -> None:
        self._count(len(workflow.document["jobs"]))
        gate = {**context, "inputs": UNKNOWN} if occasion.has_free_inputs and not callers else context
        for job in _reachable(workflow, gate):
            strategy = resolve(job.table.get("strategy") or {}, context)
            strategy = strategy if isinstance(strategy, dict) else {"matrix": UNKNOWN}
            matrix = expand(strategy.get("matrix"))
            self._count(len(matrix.legs) + matrix.values_read // VALUES_PER_JOB)
            at_once = min(len(matrix.legs), _most_parallel(strategy.get("max-parallel")))
            too_wide, is_sized = len(matrix.legs) > MOST_LEGS, has_known_size(strategy.get("matrix"))
            for values in matrix.legs:
                call = Call(job, {**context, "matrix": values}, at_once, too_wide, is_sized)
                self._enter(occasion, (*callers, call), exact and matrix.exact)

    def _enter(self, occasion: Occasion, calls: tuple[Call, ...], exact: bool) -> None:
        job, context = calls[-1].job.table, calls[-1].context
        if "runs-on" in job:
            asks = tuple(dict.fromkeys(_asks(resolve(job["runs-on"], _with_event_inputs(occasion, context)))))
            self.legs.append(Leg(occasion, calls, asks, exact and len(asks) == 1))
            return
        callee = _callee(job, self.workflows)
        if callee and len(calls) < MOST_NESTED and all(call.job.workflow is not callee for call in calls):
            inputs = default_inputs(callee, "workflow_call", given=resolve(table(job.get("with")), context))
            self._count(len(inputs) // VALUES_PER_JOB)
            self.through(callee, occasion, {"github": context["github"], "inputs": inputs}, calls, exact)

    def _count(self, more: int) -> None:
        self.walked += more
        if self.walked > MOST_WALKED:
            raise Unreadable(
                f"its triggers and matrices come to over the limit of {MOST_WALKED:,} jobs; split it"
            )


def _with_event_inputs(occasion: Occasion, context: Context) -> Context:
    """`github.event.inputs` is the older name of a dispatch's inputs, and has them as text."""
    if occasion.event != "workflow_dispatch":
        return context
    github = context["github"]
    inputs = {name: combine(as_text, [value]) for name, value in occasion.context["inputs"].items()}
    return {**context, "github": Partial(github, event=Partial(github["event"], inputs=inputs))}


def _callee(job: Table, workflows: Mapping[str, Workflow]) -> Workflow | None:
    return workflows.get(as_text(job.get("uses")).removeprefix("./"))


def _needs(job: Table) -> list[str]:
    return [as_text(key).lower() for key in listed(job.get("needs"))]


def _reachable(workflow: Workflow, context: Context) -> list[Job]:
    jobs = {key.lower(): Job(workflow, key) for key in workflow.document["jobs"]}
    try:
        order = [*TopologicalSorter({key: _needs(job.table) for key, job in jobs.items()}).static_order()]
    except CycleError:
        order = [*jobs]
    skipped = Partial()
    context = {**context, "needs": skipped}
    for key in filter(jobs.__contains__, order):
        job = jobs[key].table
        stranded = skipped.keys() & _needs(job) and not _DESPITE_SKIPS.search(as_text(job.get("if")))
        if stranded or not may_hold(job.get("if"), context):
            skipped[key] = {"result": "skipped"}
    return [job for key, job in jobs.items() if key not in skipped]


def _most_parallel(value: Any) -> float:
    """The least that it may be, so that no matrix is called wider than it is."""
    if value is None:
        return MOST_LEGS + 1
    return min(max(number_in(as_text(each)) or 1, 1) for each in options(value))


def _asks(runs_on: Any) -> Iterator[Ask | None]:
    for form in options(runs_on):
        group, labels = (form.get("group"), form.get("labels")) if isinstance(form, dict) else (None, form)
        for each in options(labels):
            parts = [inner for part in listed(each) for inner in listed(part)]
            for ask in options(combine(_ask, [group, *parts])):
                yield ask if isinstance(ask, Ask) and (ask.labels or ask.group) else None


def _ask(group: Any, *labels: Any) -> Any:
    if any(isinstance(each, dict | list) for each in (group, *labels)):
        return UNKNOWN
    return Ask(frozenset(filter(None, (as_text(each).strip().lower() for each in labels))), as_text(group))
