"""A switch for each way in which GitHub is known, or feared, to misbehave."""

from dataclasses import dataclass, field
from enum import StrEnum
from random import Random
from typing import Literal

DAY_S = 86_400.0

# The share of cases in which a quirk strikes: 0 never, 1 always.
Rate = float


class Order(StrEnum):
    OLDEST = "oldest"
    NEWEST = "newest"
    RANDOM = "random"


@dataclass(slots=True)
class Quirks:
    """Read at each use, so a field may be changed at any time. The defaults are GitHub on a good day."""

    clock_ahead_s: float = 0  # in the Date header, and for an App's JWT

    # Dispatch
    order: Order = Order.OLDEST
    never_dispatched: Rate = 0
    acquire_within_s: float = 60
    beaten_dispatch_s: float = 600  # how long a job is stranded when its runner was deleted under it
    deleted_runner_acquires: bool = False  # ...or the runner takes the job all the same
    unacquired_runner_removed: bool = False  # a single-use runner that missed its job is deregistered
    queue_limit_s: float = DAY_S

    # Runners
    busy_false_mid_job: Rate = 0  # and a DELETE then goes through
    listed_offline_once: Rate = 0
    ghost_stays_busy: Rate = 0  # a single-use runner is still listed, as busy, after its job
    ghost_s: float = 600
    idle_jit_vanishes_s: float | None = None
    unused_jit_expires_s: float = DAY_S
    offline_standing_expires_s: float = 14 * DAY_S
    register_fails_but_creates: Rate = 0
    deleted_runner_status: Literal[401, 404] = 404  # on 404 a runner stops, and cancels its job
    dead_runner_online_s: float = 1
    dead_runner_gets_jobs: bool = False
    dead_runner_keeps_session: bool = False  # so that a restart meets a conflict until it is offline
    dead_runner_busy_s: float = 600  # and then its job fails
    signalled_job_fails_s: float = 20
    version_retires_at: dict[str, float] = field(default_factory=dict)
    retired_runner_told: bool = True  # else it listens and gets nothing

    # Runs and jobs
    run_queued_while_jobs_run: bool = False  # else in_progress while jobs are queued
    run_updated_by_jobs: bool = False  # else its updated_at moves only with its own status
    queued_job_runner_is_zero: bool = False  # 0 and "" instead of null
    timeout_concludes_failure: bool = False  # else cancelled
    cancel_grace_s: float = 300

    # Webhooks
    webhook_delay_s: float = 0
    webhooks_lost: Rate = 0
    webhooks_late: Rate = 0
    webhook_late_s: float = 120
    webhooks_repeated: Rate = 0
    webhooks_reordered: Rate = 0  # the event follows the next one
    queued_before_waiting: bool = True  # an approval-gated job sends queued, waiting, queued
    early_queued_says_waiting: bool = False  # the status that the first of those carries
    rerun_repeats_completed: bool = True  # for the jobs that had already passed


def strikes(rate: Rate, random: Random) -> bool:
    return rate > 0 and random.random() < rate
