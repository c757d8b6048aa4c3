"""The words for each reason code. The CLI, the API, the log and the reference all take them from here."""

from dataclasses import dataclass

from runyard.core.reasons import Health, Problem, Reason


@dataclass(frozen=True, slots=True)
class Wording:
    says: str
    fix: str = ""


WORDING: dict[Reason, Wording] = {
    Reason.RUNNER_STARTING: Wording("A runner is starting for it"),
    Reason.GITHUB_DELAY: Wording(
        "A matching runner is ready, and GitHub has not handed the job over",
        "Wait; if it lasts, see githubstatus.com",
    ),
    Reason.HOST_SATURATION: Wording(
        "Every slot that could run it is taken", "Wait for a job to end, raise host.slots, or add a host"
    ),
    Reason.LANE_FULL: Wording(
        "Its lane is full", "Wait for a job in the lane to end, or raise the lane's slots"
    ),
    Reason.SLOT_FREEING: Wording("An idle runner is giving up its slot for it"),
    Reason.LABEL_MISMATCH: Wording(
        "No host has all the labels that it asks for", "Correct runs-on, or add the labels to host.labels"
    ),
    Reason.GITHUB_HOSTED: Wording(
        "It is for GitHub's own runners", "To run it here, change its runs-on to self-hosted"
    ),
    Reason.CONCURRENCY_BLOCK: Wording(
        "GitHub holds it for an approval or a concurrency group", "Approve it, or let the earlier run end"
    ),
    Reason.NOT_DISPATCHED: Wording(
        "Three idle matching runners were not given it, so it is tried less often",
        "Check its runner group and the runner's version, or cancel and re-run it",
    ),
    Reason.PUBLIC_REPO: Wording(
        "The repository is public, so anyone's pull request could run code on your machines",
        "If you accept that, name it in github.allow_public",
    ),
    Reason.SHUTTING_DOWN: Wording("runyard is stopping"),
    Reason.SLOT_RESERVED: Wording(
        "The free slots are reserved for other jobs", "Wait, or lower reserved_slots"
    ),
    Reason.REPO_LIMIT: Wording("Its repository holds as many slots as it may", "Wait, or raise max_per_repo"),
    Reason.UNSERVED: Wording(
        "No runner or host serves its repository",
        "Run `runyard runner add` or `runyard runner migrate` for it",
    ),
    Reason.RUNNER_DOWN: Wording(
        "Every matching runner is offline or drained", "Run `runyard runner resume` on one"
    ),
    Reason.REPO_CAPACITY: Wording(
        "Its repository has more jobs than runners, though a host has room",
        "Run `runyard runner migrate` or `runyard runner add`, or turn on autoscale",
    ),
    Reason.HELD: Wording(
        "A runner has it, and the job hook holds it; the wait counts towards its timeout",
        "Wait; tiers.mode, or `runyard runner migrate`, keeps such jobs in GitHub's queue",
    ),
    Reason.TELEMETRY_UNAVAILABLE: Wording(
        "GitHub could not be read for its repository", "See the problems in `runyard status`"
    ),
    Reason.HOST_DRAINED: Wording("The host was drained", "Run `runyard host resume`"),
    Reason.OFF_HOURS: Wording("The host takes no work at this hour", "Wait, or change host.hours"),
    Reason.HOST_DOWN: Wording("The host is not in touch", "Check that it is awake and that its agent runs"),
    Reason.DISK_LOW: Wording(
        "The host is short of disk space", "Free some space, or lower host.min_free_disk_gb"
    ),
    Reason.MEMORY_PRESSURE: Wording(
        "The host's memory pressure is critical", "Close other programs, or lower host.slots"
    ),
    Reason.RUNNER_INSTALLING: Wording("The host is fetching GitHub's runner"),
    Reason.RUNNER_INSTALL_FAILED: Wording(
        "GitHub's runner could not be installed",
        "It is tried again; or unpack one yourself and set host.runner_dir",
    ),
    Reason.MISSING_LIBRARIES: Wording(
        "GitHub's runner needs system libraries that the host lacks",
        "Install them; the runner's bin/installdependencies.sh does that",
    ),
    Reason.RUNNER_OUTDATED: Wording(
        "GitHub no longer gives jobs to this version of the runner",
        "Put a newer one in host.runner_dir, or remove that key to have it kept current",
    ),
    Reason.LAUNCH_FAILED: Wording(
        "Runners fail to start on the host", "Read the newest log in host/logs, in its state folder"
    ),
    Reason.LEDGER_REFUSED: Wording("The host's own ledger had no slot for the runner"),
    Reason.ENGINE_UNREACHABLE: Wording(
        "The host's container engine does not answer",
        "Start Docker or Podman's socket, let the agent's user open it, or set host.containers.socket",
    ),
    Reason.IMAGE_PULLING: Wording("The host is pulling an image"),
    Reason.IMAGE_UNAVAILABLE: Wording(
        "An image could not be pulled", "Correct its name, or give the host a login for its registry"
    ),
    Reason.CLUSTER_UNREACHABLE: Wording(
        "The Kubernetes API does not answer", "Check the cluster, the network and the kubeconfig"
    ),
    Reason.CLUSTER_REFUSED: Wording(
        "Kubernetes refuses the agent or its pods", "Check its Role, the namespace and the pod template"
    ),
    Reason.QUOTA_EXCEEDED: Wording(
        "The namespace's quota has no room for another runner", "Raise the quota, or lower host.slots to fit"
    ),
    Reason.POD_UNSCHEDULABLE: Wording(
        "No node has room for a runner's pod",
        "Add nodes, ask for less in the pod template, or raise host.kubernetes.unschedulable_s",
    ),
    Reason.POD_EVICTED: Wording(
        "A runner's pod was evicted or deleted", "Request what jobs use in the pod template, on lasting nodes"
    ),
    Reason.RATE_LIMITED: Wording(
        "GitHub's rate limit is reached", "Wait; webhooks, or a credential of its own, would spend less of it"
    ),
    Reason.BAD_CREDENTIAL: Wording(
        "GitHub does not accept the credential",
        "Put a valid token in GITHUB_TOKEN or github.token_file, or run `gh auth login`",
    ),
    Reason.MISSING_PERMISSION: Wording(
        "The credential lacks a permission", "Grant it to the token or the App, in GitHub's settings"
    ),
    Reason.NOT_FOUND: Wording(
        "GitHub does not know the repository or organisation",
        "Correct the name, or give the credential access to it",
    ),
    Reason.GITHUB_UNREACHABLE: Wording(
        "GitHub cannot be reached", "Check the network, any proxy, and github.url"
    ),
    Reason.GITHUB_ERROR: Wording("GitHub answered with an error", "It is tried again; see githubstatus.com"),
    Reason.NAME_TAKEN: Wording("GitHub already has a runner of that name, so a new name is used"),
    Reason.RUNNER_BUSY: Wording("GitHub counts the runner as busy, so it stays for now"),
    Reason.STORE_UNWRITABLE: Wording(
        "The store cannot be written, so no runner is started or removed",
        "Free some space in state_dir, or check the database at store.url",
    ),
    Reason.JOB_QUEUED: Wording("A job is queued"),
    Reason.WARM: Wording("More work of this kind is likely"),
    Reason.IDLE: Wording("The runner has had no job"),
    Reason.YIELDED: Wording("A job that the runner cannot take needs its slot"),
    Reason.UNTAKEN: Wording("GitHub did not give the runner the job that was waiting"),
    Reason.NEVER_STARTED: Wording("The runner did not come online in time"),
    Reason.STALLED: Wording("The runner was told of a job, and has nothing running"),
    Reason.VANISHED: Wording("GitHub no longer lists the runner"),
    Reason.LEFTOVER: Wording("The runner is gone, and its registration may not be"),
    Reason.ADOPTED: Wording("The runner was already there when runyard started"),
    Reason.LISTENING: Wording("The runner is online"),
    Reason.JOB_TAKEN: Wording("The runner took a job"),
    Reason.JOB_ENDED: Wording("The runner's job ended"),
    Reason.RUNNER_LOST: Wording("The runner ended before its job did", "Re-run the job"),
    Reason.STOPPED: Wording("The runner ended without a job"),
    Reason.RACE_LOST: Wording(
        "A job reached the runner just as it was being removed", "If that job failed, re-run it"
    ),
    Reason.OVERFLOW: Wording("An earlier tier can take its jobs"),
    Reason.SELF_DRAIN: Wording("Its lane is full, and a twin on a later tier takes its jobs"),
    Reason.PARKED: Wording("Its lane is full and it has no twin, so its jobs wait in GitHub's queue"),
    Reason.CANNOT_ADMIT: Wording("Its host is under a disk floor, or has only just come clear of one"),
    Reason.MIGRATED: Wording("Single-use runners have taken its place"),
    Reason.FALLBACK: Wording("It is parked, to come back if the controller goes silent"),
    Reason.REMOVING: Wording("It is being removed"),
    Reason.TIER_AWAKE: Wording("Its tier is awake"),
    Reason.HAS_ROOM: Wording("The host has room again"),
    Reason.AIRING: Wording("Online for a minute, because GitHub deletes a runner after 14 days offline"),
    Reason.NEEDED: Wording("It is a floor or sole runner, a twin in use, or has no twin"),
    Reason.NOT_TIERED: Wording("The tiers do not govern it"),
    Reason.OPERATOR: Wording("An operator said so"),
    Reason.DEAD_SERVICE: Wording(
        "The standing runner is not running, and is not drained",
        "If it does not come back, run `runyard runner resume`",
    ),
    Reason.UNWATCHED: Wording(
        "The standing runner's queue is not watched",
        "Add its scope to the controller's github.repos or github.orgs",
    ),
    Reason.PRIMARY_FULL: Wording("A lane of the preferred host has stayed at its cap"),
    Reason.PRIMARY_UNFIT: Wording("The preferred host is silent, saturated or has a dead runner"),
    Reason.PRIMARY_CANNOT_ADMIT: Wording("The preferred host cannot take jobs"),
    Reason.QUEUE_AGE: Wording("A job has waited long with no idle runner on an earlier tier"),
    Reason.QUIET: Wording("The earlier tiers have had room, and nothing has waited"),
    Reason.IDLE_TTL: Wording("The duplicate runner has been idle for autoscale.idle_ttl_hours"),
    Reason.REPO_RUNNER_CAP: Wording(
        "The repository has as many runners as it may", "Raise autoscale.max_per_repo"
    ),
    Reason.HOST_RUNNER_CAP: Wording(
        "The host has as many runners as it may", "Raise autoscale.max_total_runners"
    ),
    Reason.CEILING: Wording("The host runs too many jobs to be given a runner", "Raise autoscale.ceiling"),
    Reason.LOAD_HIGH: Wording("The host's load is too high, or unknown", "Raise autoscale.load_per_core"),
    Reason.TASK_DONE: Wording("The host did as it was told"),
    Reason.TASK_FAILED: Wording("The host could not do as it was told"),
    Reason.ADMISSION_HOLD: Wording(
        "The job timed out after a long hold in the job hook", "Re-run it, and lower admission.max_wait_s"
    ),
    Reason.NO_RUNNER: Wording("No runner ever took the job", "Check its runs-on, and re-run it"),
    Reason.ACCOUNT_BLOCKED: Wording(
        "GitHub starts no hosted job for the account, over a payment or a spending limit",
        "See its billing settings",
    ),
    Reason.ACCOUNT_QUOTA: Wording("The account has used up its Actions budget", "See its billing settings"),
    Reason.INSTANCE_BOOTING: Wording(
        "An instance is booting for it", "Wait; `runyard aws bake` makes an image that boots sooner"
    ),
    Reason.SLOT_SOONER: Wording("A slot should free up for it sooner than another instance would boot"),
    Reason.POOL_FULL: Wording(
        "The pool has as many instances as it may, and they are full", "Wait, or raise the pool's max"
    ),
    Reason.POOL_BUDGET: Wording(
        "The pool has spent this month's budget, and starts no instance", "Raise its monthly_budget_usd"
    ),
    Reason.POOL_PAUSED: Wording(
        "Three instances in a row never came into service, so launches are paused",
        "Read `runyard pool logs`, mend the image or the setup script, and run `runyard pool wake 1`",
    ),
    Reason.NO_CAPACITY: Wording(
        "EC2 has no instance of the pool's types to give",
        'It is tried again; add instance_types or subnets, or set market = "spot-then-on-demand"',
    ),
    Reason.CLOUD_QUOTA: Wording(
        "The AWS account's quota allows no more instances", "Ask for more vCPUs in Service Quotas"
    ),
    Reason.CLOUD_REFUSED: Wording(
        "AWS refuses the request", "Run `runyard doctor`, and `runyard aws deploy` if the pool is new"
    ),
    Reason.CLOUD_ERROR: Wording("AWS cannot be reached, or answered with an error", "It is tried again"),
    Reason.HEADROOM: Wording("The pool is nearly full, and more work is likely"),
    Reason.POOL_MINIMUM: Wording("The pool keeps at least its min of instances"),
    Reason.INSTANCE_READY: Wording("The instance has booted, and can start runners"),
    Reason.INSTANCE_IDLE: Wording("The instance has had no job for its idle window"),
    Reason.INSTANCE_UNFIT: Wording(
        "The instance cannot start runners, or has gone silent", "See `runyard pool logs`"
    ),
    Reason.NEVER_REPORTED: Wording("The instance did not report by its deadline", "See `runyard pool logs`"),
    Reason.RECLAIMED: Wording("AWS is taking the spot instance back"),
    Reason.INSTANCE_GONE: Wording("The instance ended by itself, or was ended by somebody else"),
    Reason.POOL_REMOVED: Wording("The instance's pool is no longer in the config, or is over its max"),
    Reason.FORCED: Wording("An operator ended the instance, with any jobs on it"),
    Reason.RERUN: Wording("The run's only failures come from a lost runner, so they are run again"),
    Reason.RERUN_CAP: Wording(
        "The run lost a runner, and has had all its attempts",
        "Re-run it by hand",
    ),
    Reason.RERUNS_OFF: Wording(
        "The job lost its runner, and re-runs are off for that kind of host", "Re-run it, or see [reruns]"
    ),
    Reason.RUN_CANCELLED: Wording("The run lost a runner, and is not run again because it was cancelled"),
    Reason.SUPERSEDED: Wording("The run lost a runner, and is not run again because a newer run exists"),
    Reason.OWN_FAILURE: Wording(
        "The run lost a runner, and is not run again because another job failed by itself",
        "Mend that job, and re-run it",
    ),
    Reason.ADD_RUNNER: Wording("Fetching a token to register a standing runner"),
    Reason.EXPLAIN_FAILURE: Wording("Reading why a job failed"),
    Reason.FIND_WORK: Wording("Looking for queued jobs"),
    Reason.CHECK_RUNNERS: Wording("Checking which runners GitHub still lists"),
    Reason.FIND_REPOS: Wording("Looking for new repositories"),
    Reason.KEEP_CURRENT: Wording("Looking for a newer runner"),
}


HEADLINES = {
    Health.UNKNOWN: "Too little can be read to tell",
    Health.HOST_DOWN: "A host is not in touch",
    Health.DISK_FLOOR: "A host is under its disk floor",
    Health.DEAD_SERVICE: "A standing runner is dead, or a host cannot start runners",
    Health.SATURATED: "A host is at critical pressure, or has lost two runners in an hour",
    Health.ACCOUNT_BLOCKED: "GitHub is refusing an account's jobs",
    Health.CONFIG_DRIFT: "A job asks for something that no runner offers",
    Health.WAITING: "Jobs are waiting",
    Health.CLEAR: "All is well",
}


@dataclass(frozen=True, slots=True)
class Explanation:
    reason: Reason
    says: str
    evidence: str
    fix: str

    def __str__(self) -> str:
        evidence = f" ({self.evidence})" if self.evidence else ""
        return f"{self.says}{evidence}." + (f" {self.fix}." if self.fix else "")


def explain(reason: Reason, evidence: str = "") -> Explanation:
    wording = WORDING[reason]
    return Explanation(reason, wording.says, evidence, wording.fix)


def explain_problem(problem: Problem) -> Explanation:
    return explain(problem.reason, problem.detail)
