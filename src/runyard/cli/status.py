from collections import Counter, defaultdict
from collections.abc import Iterator

from runyard.app.naming import some
from runyard.cli.terminal import Document, counted, duration, table

WAITING_SHOWN = 20
_AT_WORK = {"busy": "running", "held": "held"}


def status_lines(state: Document) -> Iterator[str]:
    verdict = state["verdict"]
    subject = f" ({verdict['subject']})" if verdict["subject"] else ""
    yield from (f"{verdict['says']}{subject} [{verdict['health']}]", "")
    yield from problem_lines(state["problems"])
    if state["races_lost"]:
        yield f"! {counted(state['races_lost'], 'job')} reached a runner that was being removed [race-lost]"
    if state["failed_open"]:
        jobs = counted(state["failed_open"], "job")
        yield f"! The job hook let {jobs} start with no slot; see `runyard hooks log`"
    for host in state["hosts"]:
        if host["pool"] and not (host["up"] or host["runners"]):
            continue  # its pool's lines say all that is known of it
        yield _host_line(host)
        rows = [_runner_row(runner, state["now"]) for runner in host["runners"]]
        yield from table(
            rows + [_standing_row(each) for each in host["standing"] if each["activity"] in _AT_WORK]
        )
        if host["standing"]:
            yield f"  {_standing_line(host, state['tiers_mode'])}"
    for pool in state["pools"]:
        yield from pool_lines(pool, state["now"])
    yield ""
    yield from _queue_lines(state)
    yield ""
    yield _github_line(state)
    if controllers := [f"{each['name']} ({each['role']})" for each in state["controllers"]]:
        yield f"Controllers: {', '.join(controllers)}."


def sentence(why: Document) -> str:
    evidence = f" ({why['evidence']})" if why["evidence"] else ""
    return f"{why['says']}{evidence} [{why['reason']}]"


def problem_lines(problems: list[Document]) -> Iterator[str]:
    """A cut cable gives a hundred hosts one problem, which is told once."""
    subjects = defaultdict(list)
    for problem in problems:
        subjects[sentence(problem["why"]), problem["why"]["fix"]].append(problem["subject"])
    for (says, fix), names in subjects.items():
        yield f"! {some(names)}: {says}"
        if fix:
            yield f"  {fix}."


def pool_lines(pool: Document, now: float) -> Iterator[str]:
    budget = "" if pool["monthly_budget_usd"] is None else f" of ${pool['monthly_budget_usd']:,.2f}"
    parts = [
        f"{len(pool['instances'])} of {counted(pool['max'], 'instance')}",
        f"{counted(pool['slots'], 'slot')} each",
        f"${pool['spent_usd']:,.2f}{budget} spent this month",
    ]
    if pool["asleep"]:
        parts.append("asleep until the next job")
    if pool["held"]:
        parts.append(f"launches nothing now [{pool['held']['reason']}]")
    yield f"pool {pool['name']}: {', '.join(parts)}"
    yield from table([_instance_row(instance, now) for instance in pool["instances"]])


def _instance_row(instance: Document, now: float) -> list[str]:
    return [
        instance["id"],
        instance["state"] + (f" [{instance['leaving']['reason']}]" if instance["leaving"] else ""),
        counted(instance["jobs"], "job"),
        f"{instance['instance_type']} {'spot' if instance['spot'] else 'on demand'}",
        f"${instance['hourly_usd']:.2f}/h",
        f"up {duration(now - instance['launched_at'])}",
    ]


def _host_line(host: Document) -> str:
    vitals = host["vitals"]
    parts = [f"{host['used']} of {counted(host['slots'], 'slot')} taken"]
    parts += [f"{lane['name']} {lane['used']} of {lane['slots']}" for lane in host["lanes"]]
    if host["blocked"]:
        parts.append(f"takes no new job [{host['blocked']['reason']}]")
    if host["up"]:
        if vitals["usable_disk_gb"] is not None:
            parts.append(f"{vitals['usable_disk_gb']:.0f} GB free")
        parts.append(f"memory {vitals['pressure']}")
    if host["runner_version"]:
        parts.append(f"runner {host['runner_version']}")
    return f"{host['name']}: {', '.join(parts)}"


def _runner_row(runner: Document, now: float) -> list[str]:
    if runner["busy_since"] is not None:
        return ["running", runner["scope"], runner["job_name"], duration(now - runner["busy_since"])]
    if runner["stage"] in ("registering", "launched"):
        doing = "idle" if runner["phase"] == "listening" else "starting"
    else:
        doing = "leaving"
    return [doing, runner["scope"], runner["job_name"], f"[{runner['why']['reason']}]"]


def _standing_row(runner: Document) -> list[str]:
    return [_AT_WORK[runner["activity"]], runner["scope"], runner["job_name"], f"on {runner['name']}"]


def _standing_line(host: Document, tiers_mode: str) -> str:
    runners = host["standing"]
    states = Counter(each["activity"] if each["drain"] == "none" else each["drain"] for each in runners)
    parts = [
        f"{counted(len(runners), 'standing runner')}: {', '.join(f'{n} {s}' for s, n in states.items())}"
    ]
    if host["admission_mode"] != "off":
        unhooked = sum(not each["hooked"] and each["activity"] in ("idle", "busy") for each in runners)
        parts.append(f"hook {host['admission_mode']}" + (f", not yet on {unhooked}" if unhooked else ""))
    if tier := host["tier"]:
        stance = "primary" if tier["rank"] == 0 else "awake" if tier["awake"] else "asleep"
        shedding = f", shedding {' and '.join(tier['shedding'])}" if tier["shedding"] else ""
        parts.append(f"tiers {tiers_mode}: {stance}{shedding}{'' if tier['can_admit'] else ', cannot admit'}")
    return "; ".join(parts)


def _queue_lines(state: Document) -> Iterator[str]:
    total = state["waiting_total"]
    yield f"{counted(total, 'job')} waiting" if total else "No job is waiting."
    yield from table(
        [
            [
                str(job["id"]),
                job["repo"],
                job["name"],
                duration(state["now"] - job["queued_at"]),
                sentence(job["why"]),
            ]
            for job in state["waiting"][:WAITING_SHOWN]
        ]
    )
    if total > WAITING_SHOWN:
        yield f"  and {total - WAITING_SHOWN:,} more; see `runyard why JOB`"


def _github_line(state: Document) -> str:
    repos = state["repos"]
    hooked = sum(repo["webhooks"] for repo in repos)
    parts = [f"{counted(len(repos), 'repo')} ({hooked} by webhook, {len(repos) - hooked} by polling)"]
    for quota in state["quotas"]:
        owner = f" for {quota['owner']}" if quota["owner"] else ""
        parts.append(f"{quota['remaining']:,} of {quota['limit']:,} calls left this hour{owner}")
    return f"GitHub: {', '.join(parts)}"
