"""Standing runners and the tiers, as `status` and `runner list` show them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from runyard.core.fleet import Fleet
from runyard.core.model import Host, Standing
from runyard.core.rules import Mode
from runyard.core.standing import Activity, Drain
from runyard.insight.wording import Explanation, explain, explain_problem


@dataclass(frozen=True, slots=True)
class StandingView:
    key: str
    name: str
    scope: str
    host: str  # empty for a runner that is not ours
    labels: list[str] | None  # None until GitHub has given them
    lanes: list[str]
    role: str
    activity: Activity
    job_name: str
    drain: Drain
    drained_by: str
    wanted: Explanation | None  # why the controller drains it
    only_observed: bool  # and does not
    hooked: bool
    supervisor: str
    folder: str
    problem: Explanation | None


@dataclass(frozen=True, slots=True)
class TierView:
    rank: int  # 0 is the primary
    awake: bool
    can_admit: bool
    shedding: list[str]  # lanes
    released: dict[str, int]  # parked runners that a free slot went to, and the job that each is for


class TierShift(StrEnum):
    SLEEP = "sleep"
    WAKE_NEXT = "wake-next"
    SHED = "shed"
    OPEN = "open"
    ADMIT = "admit"


@dataclass(frozen=True, slots=True)
class TierTimer:
    host: str
    shift: TierShift
    lane: str
    since: float
    due_at: float


def standing_view(runner: Standing) -> StandingView:
    seen = runner.seen
    return StandingView(
        key=runner.key,
        name=runner.name,
        scope=runner.scope,
        host=runner.host_name,
        labels=None if runner.labels is None else sorted(runner.labels),
        lanes=sorted(runner.lanes),
        role=runner.role.name.lower(),
        activity=runner.activity if runner.host is None or runner.host.up else Activity.UNKNOWN,
        job_name=seen.job_name if seen and runner.is_busy else "",
        drain=seen.drain if seen else Drain.NONE,
        drained_by=(seen.drained_by or "operator") if seen and seen.drain is not Drain.NONE else "",
        wanted=explain(runner.wanted) if runner.wanted else None,
        only_observed=runner.wanted is not None and not runner.owner,
        hooked=bool(seen and seen.hooked),
        supervisor=seen.supervisor if seen else "",
        folder=seen.folder if seen else "",
        problem=explain_problem(seen.problem) if seen and seen.problem else None,
    )


def tier_view(host: Host) -> TierView:
    stance = host.stance
    released = {
        runner.key: runner.demand.job.id
        for runner in host.standing.values()
        if runner.released and runner.demand
    }
    return TierView(host.rank, stance.awake, not stance.closed, sorted(stance.shedding), released)


def tier_timers(fleet: Fleet) -> list[TierTimer]:
    """Read from the marks that the planner keeps. Each holds only while its cause lasts."""
    return [
        TierTimer(host.name, shift, lane, since, due_at)
        for rank, host in enumerate(fleet.chain)
        if fleet.policy.tiers.mode is not Mode.OFF
        for shift, lane, since, due_at in _timers(fleet, host, rank)
        if due_at > fleet.now
    ]


def _timers(fleet: Fleet, host: Host, rank: int) -> Iterator[tuple[TierShift, str, float, float]]:
    marks, tiers = fleet.marks, fleet.policy.tiers
    following = fleet.chain[rank + 1] if rank + 1 < len(fleet.chain) else None
    if since := marks.get(f"quiet {host.name}"):
        yield TierShift.SLEEP, "", since, since + tiers.drain_after_s
    if since := marks.get(f"clear {host.name}"):
        yield TierShift.ADMIT, "", since, since + tiers.admit_resume_after_s
    for lane in host.caps:
        key = f"{host.name} {lane}"
        shed_at = marks.get(f"shed {key}")
        if since := marks.get(f"full {key}"):
            if following and not following.stance.awake:
                yield TierShift.WAKE_NEXT, lane, since, since + tiers.resume_after_s
            if shed_at is None and (rank == 0 or following):
                earliest = marks.get(f"open {key}", 0) + tiers.self_min_open_s
                yield TierShift.SHED, lane, since, max(since + tiers.self_drain_after_s, earliest)
        if shed_at and (since := marks.get(f"room {key}")):
            earliest = shed_at + tiers.self_min_hold_s
            yield TierShift.OPEN, lane, since, max(since + tiers.self_resume_after_s, earliest)
