"""Why a job waits that no single-use runner can be started for, so that only a standing one can take it."""

import re

from runyard import admission
from runyard.core.cause import Cause, Confidence
from runyard.core.fleet import Fleet
from runyard.core.model import Demand, Host, Standing
from runyard.core.reasons import Reason
from runyard.core.standing import Activity, Drain

SURE_AFTER_S = 15.0  # a runner that is just finishing would have taken the job by then

# The lack of `self-hosted` proves nothing: jobs for own machines often leave it out.
_GITHUB_IMAGE = re.compile(
    r"(ubuntu|windows|macos)-(latest|slim|\d[\d.]*)(-(arm|arm64|intel|large|xlarge|xl|vs\d{4}|\d+-?cores?))*"
)


def is_for_github(labels: frozenset[str]) -> bool:
    return len(labels) == 1 and _GITHUB_IMAGE.fullmatch(next(iter(labels))) is not None


def diagnose(fleet: Fleet, demand: Demand) -> Cause:
    job = demand.job
    runners = list(fleet.standing_for(job.repo))
    fitting = [runner for runner in runners if runner.fits(job.labels)]
    if not fitting:
        return _none_fits(fleet, demand, runners)
    if idle := next((runner for runner in fitting if runner.is_open and not _has_job(runner)), None):
        return _about(idle, Reason.GITHUB_DELAY)
    able = [runner for runner in fitting if runner.is_open or runner.is_parked]
    if not able:
        return _down(fitting[0])

    full = {runner: _no_room(runner) for runner in able}
    roomy = [runner for runner in able if full[runner] is None]
    if not roomy:
        return next(cause for cause in full.values() if cause)
    busy = [runner for runner in roomy if runner.is_open]
    if not busy:
        # Only an overflow runner has room, and it is not woken while a preferred one is merely busy.
        return next((cause for cause in full.values() if cause), _about(roomy[0], Reason.RUNNER_STARTING))
    runner = next((runner for runner in busy if runner.host), busy[0])
    sure = runner.host is not None and fleet.now >= job.queued_at + SURE_AFTER_S
    taken = sum(runner.is_open for runner in able)
    detail = f"{taken} of {len(fitting)} matching runners online, all busy"
    return _about(runner, Reason.REPO_CAPACITY, detail, Confidence.HIGH if sure else Confidence.MEDIUM)


def _has_job(runner: Standing) -> bool:
    """GitHub can say so before the runner's host does."""
    return runner.is_busy or (runner.demand is not None and not runner.awaits_job)


def _none_fits(fleet: Fleet, demand: Demand, runners: list[Standing]) -> Cause:
    job = demand.job
    if is_for_github(job.labels):
        return Cause(Reason.GITHUB_HOSTED)
    if not job.labels:
        detail = "it names only a runner group, and GitHub does not say which; add a label to runs-on"
        return Cause(Reason.LABEL_MISMATCH, detail)
    if any(runner.registered is None for runner in runners):
        return Cause(
            Reason.TELEMETRY_UNAVAILABLE, "its runners' labels are unread", confidence=Confidence.LOW
        )
    if gone := next((runner for runner in runners if runner.labels is None), None):
        if (problem := fleet.problems.get(gone.key)) and problem.reason is Reason.UNWATCHED:
            detail = f"{gone.scope} is not served here, so its runners' labels are unread"
            return _about(gone, Reason.TELEMETRY_UNAVAILABLE, detail, Confidence.LOW)
        return _about(gone, Reason.RUNNER_DOWN, "GitHub no longer lists it", Confidence.MEDIUM)

    single_use = fleet.takes_single_use(job.repo)
    allowed = fleet.policy.terms(job.repo, job.labels).hosts
    hosts = [host for host in fleet.tiers if allowed is None or host.known_as in allowed]
    if unheard := next((host for host in hosts if host.report is None and not host.instance), None):
        return Cause(Reason.HOST_DOWN, "its labels are unknown", unheard.name, confidence=Confidence.LOW)
    if single_use and (cause := _image_lacking(hosts, job.labels)):
        return cause
    offers = [(host.spec.labels, host.name, "") for host in hosts if single_use and host.spec.slots]
    pools = [pool for name, pool in fleet.pools.items() if allowed is None or name in allowed]
    offers += [(pool.spec.labels, pool.name, "") for pool in pools if single_use]
    offers += [(runner.labels or frozenset(), runner.host_name, runner.name) for runner in runners]
    if not offers:
        return Cause(Reason.UNSERVED, f"pinned to {', '.join(sorted(allowed))}" if allowed else "")
    labels, host_name, name = min(offers, key=lambda offer: len(job.labels - offer[0]))
    missing = tuple(sorted(job.labels - labels))
    torn = not missing and any(host.spec.images_chosen(job.labels) > 1 for host in hosts)
    detail = "its labels choose more than one image" if torn else ""
    return Cause(Reason.LABEL_MISMATCH, detail, host=host_name, runner=name, missing_labels=missing)


def _image_lacking(hosts: list[Host], labels: frozenset[str]) -> Cause | None:
    """A host does not offer the labels of an image until it has that image."""
    for host in hosts:
        spec, lack = host.spec, host.report.stale if host.report else None
        withheld = not labels <= spec.labels and labels <= spec.labels.union(*spec.image_labels)
        if lack and withheld and spec.images_chosen(labels) == 1:
            return Cause(lack.reason, lack.detail, host.name)
    return None


def _down(runner: Standing) -> Cause:
    host, seen = runner.host, runner.seen
    if host is None or seen is None:
        return _about(runner, Reason.RUNNER_DOWN, "GitHub lists it as offline")
    if host.closed is not None and not runner.drained_by_another:
        return Cause(host.closed.reason, host.closed.detail, host.name)
    if runner.wanted is Reason.CANNOT_ADMIT and runner.owner:
        return Cause(Reason.DISK_LOW, "it must stay clear of its floor for a while", host.name)
    if seen.drain is not Drain.NONE:
        return _about(runner, Reason.RUNNER_DOWN, f"drained by {seen.drained_by or 'an operator'}")
    if seen.activity is Activity.UNKNOWN:
        return _about(runner, Reason.RUNNER_DOWN, "its processes cannot be read", Confidence.LOW)
    return _about(runner, Reason.RUNNER_DOWN, seen.problem.detail if seen.problem else "it is not running")


def _no_room(runner: Standing) -> Cause | None:
    host = runner.host
    if host is None:
        return None
    if host.closed is not None:
        return Cause(host.closed.reason, host.closed.detail, host.name)
    lane = admission.full_lane(host.caps, host.used, runner.lanes)
    return None if lane is None else lane_full(host.name, lane, host.used, host.caps)


def lane_full(host: str, lane: str, used: dict[str, int], caps: dict[str, int]) -> Cause:
    detail = f"{used.get(lane, 0)} of {caps[lane]} slots taken"
    if lane == admission.HOST:
        return Cause(Reason.HOST_SATURATION, detail, host)
    return Cause(Reason.LANE_FULL, detail, host, lane=lane)


def _about(runner: Standing, reason: Reason, detail: str = "", confidence: Confidence | None = None) -> Cause:
    confidence = confidence or (Confidence.HIGH if runner.host else Confidence.MEDIUM)
    return Cause(reason, detail, runner.host_name, runner.name, confidence=confidence)
