"""Reason codes. Their wording is in `insight`, so that the CLI, the API and the log agree."""

from enum import StrEnum

from runyard.core.values import value


class Reason(StrEnum):
    # Why a job waits.
    RUNNER_STARTING = "runner-starting"
    GITHUB_DELAY = "github-delay"
    HOST_SATURATION = "host-saturation"
    LANE_FULL = "lane-full"
    SLOT_FREEING = "slot-freeing"
    LABEL_MISMATCH = "label-mismatch"
    GITHUB_HOSTED = "github-hosted"
    CONCURRENCY_BLOCK = "concurrency-block"
    NOT_DISPATCHED = "not-dispatched"
    PUBLIC_REPO = "public-repo"
    SHUTTING_DOWN = "shutting-down"
    SLOT_RESERVED = "slot-reserved"
    REPO_LIMIT = "repo-limit"
    UNSERVED = "unserved"
    RUNNER_DOWN = "runner-down"
    REPO_CAPACITY = "repo-capacity"
    HELD = "held"
    TELEMETRY_UNAVAILABLE = "telemetry-unavailable"

    # What keeps a host from starting runners.
    HOST_DOWN = "host-down"
    HOST_DRAINED = "host-drained"
    OFF_HOURS = "off-hours"
    DISK_LOW = "disk-low"
    MEMORY_PRESSURE = "memory-pressure"
    RUNNER_INSTALLING = "runner-installing"
    RUNNER_INSTALL_FAILED = "runner-install-failed"
    MISSING_LIBRARIES = "missing-libraries"
    RUNNER_OUTDATED = "runner-outdated"
    LAUNCH_FAILED = "launch-failed"
    LEDGER_REFUSED = "ledger-refused"
    ENGINE_UNREACHABLE = "engine-unreachable"
    IMAGE_PULLING = "image-pulling"
    IMAGE_UNAVAILABLE = "image-unavailable"
    CLUSTER_UNREACHABLE = "cluster-unreachable"
    CLUSTER_REFUSED = "cluster-refused"
    QUOTA_EXCEEDED = "quota-exceeded"
    POD_UNSCHEDULABLE = "pod-unschedulable"
    POD_EVICTED = "pod-evicted"

    # What keeps us from GitHub or the store.
    RATE_LIMITED = "rate-limited"
    BAD_CREDENTIAL = "bad-credential"
    MISSING_PERMISSION = "missing-permission"
    NOT_FOUND = "not-found"
    GITHUB_UNREACHABLE = "github-unreachable"
    GITHUB_ERROR = "github-error"
    NAME_TAKEN = "name-taken"
    RUNNER_BUSY = "runner-busy"
    STORE_UNWRITABLE = "store-unwritable"

    # Why a runner is started, kept or removed.
    JOB_QUEUED = "job-queued"
    WARM = "warm"
    IDLE = "idle"
    YIELDED = "yielded"
    UNTAKEN = "untaken"
    NEVER_STARTED = "never-started"
    STALLED = "stalled"
    VANISHED = "vanished"
    LEFTOVER = "leftover"
    ADOPTED = "adopted"

    # What became of a runner.
    LISTENING = "listening"
    JOB_TAKEN = "job-taken"
    JOB_ENDED = "job-ended"
    RUNNER_LOST = "runner-lost"
    STOPPED = "stopped"
    RACE_LOST = "race-lost"

    # Why a standing runner is drained or resumed, or what ails it.
    OVERFLOW = "overflow"
    SELF_DRAIN = "self-drain"
    PARKED = "parked"
    CANNOT_ADMIT = "cannot-admit"
    MIGRATED = "migrated"
    FALLBACK = "fallback"
    REMOVING = "removing"
    TIER_AWAKE = "tier-awake"
    HAS_ROOM = "has-room"
    NEEDED = "needed"
    AIRING = "airing"
    NOT_TIERED = "not-tiered"
    OPERATOR = "operator"
    DEAD_SERVICE = "dead-service"
    UNWATCHED = "unwatched"

    # Why a tier wakes or sleeps.
    PRIMARY_FULL = "primary-full"
    PRIMARY_UNFIT = "primary-unfit"
    PRIMARY_CANNOT_ADMIT = "primary-cannot-admit"
    QUEUE_AGE = "queue-age"
    QUIET = "quiet"

    # Why the autoscaler removes a runner or adds none, and how a host's task ended.
    IDLE_TTL = "idle-ttl"
    REPO_RUNNER_CAP = "repo-runner-cap"
    HOST_RUNNER_CAP = "host-runner-cap"
    CEILING = "ceiling"
    LOAD_HIGH = "load-high"
    TASK_DONE = "task-done"
    TASK_FAILED = "task-failed"

    # Failures that are not the job's own, besides RUNNER_LOST.
    ADMISSION_HOLD = "admission-hold"
    NO_RUNNER = "no-runner"
    ACCOUNT_BLOCKED = "account-blocked"
    ACCOUNT_QUOTA = "account-quota"

    # Why a job waits for a pool, or a pool starts no instance.
    INSTANCE_BOOTING = "instance-booting"
    SLOT_SOONER = "slot-sooner"
    POOL_FULL = "pool-full"
    POOL_BUDGET = "pool-budget"
    POOL_PAUSED = "pool-paused"
    NO_CAPACITY = "no-capacity"
    CLOUD_QUOTA = "cloud-quota"
    CLOUD_REFUSED = "cloud-refused"
    CLOUD_ERROR = "cloud-error"

    # Why an instance is started or ended, besides JOB_QUEUED and OPERATOR.
    HEADROOM = "headroom"
    POOL_MINIMUM = "pool-minimum"
    INSTANCE_READY = "instance-ready"
    INSTANCE_IDLE = "instance-idle"
    INSTANCE_UNFIT = "instance-unfit"
    NEVER_REPORTED = "never-reported"
    RECLAIMED = "reclaimed"
    INSTANCE_GONE = "instance-gone"
    POOL_REMOVED = "pool-removed"
    FORCED = "forced"

    # Whether a run that lost a runner is run again.
    RERUN = "rerun"
    RERUN_CAP = "rerun-cap"
    RERUNS_OFF = "reruns-off"
    RUN_CANCELLED = "run-cancelled"
    SUPERSEDED = "superseded"
    OWN_FAILURE = "own-failure"

    # Why GitHub is read.
    ADD_RUNNER = "add-runner"
    EXPLAIN_FAILURE = "explain-failure"
    FIND_WORK = "find-work"
    CHECK_RUNNERS = "check-runners"
    FIND_REPOS = "find-repos"
    KEEP_CURRENT = "keep-current"


class Health(StrEnum):
    """The fleet's verdict: the first of these that holds."""

    UNKNOWN = "unknown"
    HOST_DOWN = "host-down"
    DISK_FLOOR = "disk-floor"
    DEAD_SERVICE = "dead-service"
    SATURATED = "saturated"
    ACCOUNT_BLOCKED = "account-blocked"
    CONFIG_DRIFT = "config-drift"
    WAITING = "waiting"
    CLEAR = "clear"


@value
class Problem:
    reason: Reason
    detail: str = ""  # the evidence, which may be outside text; never a secret
