"""The rules of the lint. Each looks at the legs of one workflow, as they would be placed on the fleet."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from runyard.workflows.capacity import Capacity, Offer, is_for_others
from runyard.workflows.expressions import UNKNOWN, Context, may_be_true, options, parts_of, resolve
from runyard.workflows.findings import Finding, Level, Rule
from runyard.workflows.legs import Ask, Call, Job, Leg
from runyard.workflows.matrix import MOST_LEGS
from runyard.workflows.occasions import OF_ONE_PUSH, on_a_further_push
from runyard.workflows.reader import as_text, listed, number_in, table
from runyard.workflows.schedules import MONTH_HOURS, wakefulness

AWAKE_SHARE = 0.1
FREQUENT_RUNS_A_DAY = 12
SHOWN_CHARACTERS = 160
# Fixes to paste. Neither may skip or cancel the run of a push, which can be a deploy.
NO_FORKS = (
    "github.event.pull_request == null || github.event.pull_request.head.repo.full_name == github.repository"
)
CANCELLING = (
    "concurrency: {group: '${{ github.workflow }}-${{ github.event.number || github.run_id }}', "
    "cancel-in-progress: true}"
)

_PULLS_CODE = re.compile(r"pull_request\.(head\.(sha|ref)|merge_commit_sha)|head_ref|refs/pull/")
_FETCHES = re.compile(
    r"\bgh pr checkout\b|\bgit (fetch|checkout|pull)\b[^\n]{0,200}(pull/|\.head\.|head_ref)"
)


@dataclass(frozen=True, slots=True)
class Placed:
    leg: Leg
    ask: Ask
    offers: tuple[Offer, ...]

    @property
    def is_ours(self) -> bool:
        return bool(self.offers) or "self-hosted" in self.ask.labels


@dataclass(frozen=True, slots=True)
class Check:
    capacity: Capacity
    repo: str  # empty if unknown
    legs: list[Leg]
    placed: list[Placed]

    def under(self, rule: Rule) -> list[Placed]:
        """Legs for this fleet that do not silence the rule."""
        return [each for each in self.placed if each.is_ours and not is_silenced(each.leg, rule)]


def is_silenced(leg: Leg, rule: Rule) -> bool:
    return any((key, rule) in call.job.workflow.ignored for call in leg.calls for key in ("", call.job.key))


def unresolved_expressions(check: Check) -> Iterator[Finding]:
    rule = Rule.UNRESOLVED_EXPRESSION
    for leg in check.legs:
        if None in leg.asks and not is_silenced(leg, rule):
            yield _on(leg.job, "runs-on", rule, Level.NOTICE, _unresolved(leg.job, "runs-on"))
    for each in check.under(rule):
        for call in each.leg.calls:
            if not call.is_sized and "max-parallel" not in table(call.job.table["strategy"]):
                says = (
                    "has a matrix that is made at run time, so its width is unchecked. max-parallel bounds it"
                )
                yield _on(call.job, "strategy", rule, Level.NOTICE, says)
        if UNKNOWN in options(each.leg.resolved("timeout-minutes")) and _hold_s(check, each):
            job = each.leg.job
            yield _on(job, "timeout-minutes", rule, Level.NOTICE, _unresolved(job, "timeout-minutes"))


def _unresolved(job: Job, key: str) -> str:
    return f"has a {key} that cannot be resolved before the run, so it is unchecked: {_short(job.table[key])}"


def unmatched_labels(check: Check) -> Iterator[Finding]:
    unseen = check.capacity.unseen
    for each in check.placed:
        leg, labels = each.leg, each.ask.labels
        rule = Rule.UNMATCHED_LABEL if labels and not unseen else Rule.UNVERIFIED_LABEL
        if each.offers or is_for_others(labels) or is_silenced(leg, rule):
            continue
        asks = f"{'asks' if leg.certain else 'may ask'} for {_named(labels)}"
        if not labels:
            level, says = (
                Level.NOTICE,
                f"asks for the runner group {each.ask.group}, whose members are unknown",
            )
        elif unseen:
            level, says = Level.NOTICE, f"{asks}, which no known host serves, but {unseen}"
        else:
            level = Level.ERROR if leg.certain and "self-hosted" in labels else Level.WARNING
            says = f"{asks}, which no host or pool of this fleet serves: {_nearest(check, labels)}"
            if "self-hosted" not in labels:
                says += f". If it is for runners elsewhere, add `# runyard: ignore[{rule}]`"
        yield _on(leg.job, "runs-on", rule, level, says)


def _nearest(check: Check, labels: frozenset[str]) -> str:
    offers = check.capacity.open_to(check.repo, labels)
    if not offers:
        return "none with slots is open to it. Check the config's slots and rules"
    nearest = min(offers, key=lambda offer: len(labels - offer.labels))
    lacks = _named(labels - nearest.labels)
    return f"the nearest, {nearest.place}, lacks {lacks}. Correct runs-on, or give a host the labels"


def no_timeouts(check: Check) -> Iterator[Finding]:
    for each in check.under(Rule.NO_TIMEOUT):
        if each.leg.job.table.get("timeout-minutes") is None:
            says = "has no timeout-minutes, so if it hangs it keeps a slot for 6 hours. Set one"
            yield _on(each.leg.job, "", Rule.NO_TIMEOUT, Level.WARNING, says)


def tight_timeouts(check: Check) -> Iterator[Finding]:
    for each in check.under(Rule.TIGHT_TIMEOUT):
        hold_min = _hold_s(check, each) / 60
        for value in options(each.leg.resolved("timeout-minutes")):
            if 0 < (minutes := number_in(as_text(value)) or 0) <= hold_min:
                says = (
                    f"times out after {minutes:g} min, and the job hook may hold it on a standing "
                    f"runner for {hold_min:.3g} min. Raise timeout-minutes, or lower admission.max_wait_s"
                )
                yield _on(each.leg.job, "timeout-minutes", Rule.TIGHT_TIMEOUT, Level.WARNING, says)


def _hold_s(check: Check, placed: Placed) -> float:
    return max((offer.hold_s for offer in placed.offers), default=check.capacity.unseen_hold_s)


def wide_matrices(check: Check) -> Iterator[Finding]:
    runs: defaultdict[object, list[Placed]] = defaultdict(list)
    for each in check.under(Rule.WIDE_MATRIX):
        if wide := next((call for call in each.leg.calls if call.too_wide and each.leg.certain), None):
            says = f"has a matrix of over {MOST_LEGS} legs, which GitHub refuses. Shrink or split it"
            yield _on(wide.job, "strategy", Rule.WIDE_MATRIX, Level.ERROR, says)
        elif each.offers and each.leg.certain and not check.capacity.unseen:
            runs[each.leg.occasion, *(call.job for call in each.leg.calls)].append(each)
    for legs in runs.values():
        yield from _wider_than_slots(check, legs)


def _wider_than_slots(check: Check, legs: list[Placed]) -> Iterator[Finding]:
    calls = legs[0].leg.calls
    at_once = math.prod(call.at_once for call in calls)
    counts = Counter(each.ask.labels for each in legs)
    for labels in counts if at_once > 1 else ():
        # A leg that asks for these labels and more has no other runners to go to.
        width = int(min(at_once, sum(count for other, count in counts.items() if labels <= other)))
        if width > (slots := check.capacity.slots_for(check.repo, labels)):
            says = (
                f"starts {width} legs at once for {_named(labels)}, where the fleet has slots for {slots}, "
                f"so other runs queue behind them. Shrink it, or set max-parallel to {slots} or less"
            )
            job = next(call.job for call in calls if call.at_once > 1)
            yield _on(job, "strategy", Rule.WIDE_MATRIX, Level.WARNING, says)


def waking_schedules(check: Check) -> Iterator[Finding]:
    woken: defaultdict[Offer, list[Leg]] = defaultdict(list)
    for each in check.under(Rule.SCHEDULE_KEEPS_POOL_AWAKE):
        if each.leg.occasion.cron and each.offers:
            woken[each.offers[0]].append(each.leg)
    for pool, legs in woken.items():
        if (rent := pool.rent) is None or rent.always_on:
            continue
        awake = wakefulness(frozenset(leg.occasion.cron for leg in legs), rent.boot_s, rent.idle_s)
        if awake.share < AWAKE_SHARE and awake.runs_a_day < FREQUENT_RUNS_A_DAY:
            continue
        hours, budget_usd = awake.share * MONTH_HOURS, rent.monthly_budget_usd
        usd = round(hours * rent.hourly_usd, 2)
        over = f", more than its budget of ${budget_usd:,.0f}" if budget_usd and usd > budget_usd else ""
        message = (
            f"This schedule runs {awake.runs_a_day:.3g} times a day on pool {pool.place}. With "
            f"{rent.boot_s / 60:.3g} min to boot and {rent.idle_s / 60:.3g} min idle, that keeps an instance "
            f"up for {hours:.0f} hours a month before the jobs' own time: ${usd:,.2f} a month at "
            f"${rent.hourly_usd:.3g} an hour{over}. Run it less often, or on your own hosts or GitHub's."
        )
        yield _on_trigger(legs[0], Rule.SCHEDULE_KEEPS_POOL_AWAKE, message, usd)


def uncancelled_runs(check: Check) -> Iterator[Finding]:
    for each in check.under(Rule.NO_CANCEL_SUPERSEDED):
        if each.leg.occasion.supersedes and not any(map(_cancels, each.leg.calls)):
            message = (
                f"After a further push to a pull request, job {each.leg.calls[0].job.key} of the older run "
                f"still takes a slot. Add `{CANCELLING}`."
            )
            yield _on_trigger(each.leg, Rule.NO_CANCEL_SUPERSEDED, message)
            return


def _cancels(call: Call) -> bool:
    context = on_a_further_push(call.context)
    return any(
        _may_cancel(owner.get("concurrency"), context)
        for owner in (call.job.workflow.document, call.job.table)
    )


def _may_cancel(written: object, context: Context) -> bool:
    concurrency = table(written)
    parts = parts_of(as_text(concurrency.get("group")), context)
    shared = all(any(OF_ONE_PUSH not in as_text(each) for each in options(part)) for part in parts)
    return shared and may_be_true(resolve(concurrency.get("cancel-in-progress"), context))


def forks_on_own_hosts(check: Check) -> Iterator[Finding]:
    public = check.capacity.policy.allow_public  # no other public repository is served
    if check.repo and check.repo not in public:
        return
    level, move = (Level.WARNING, "Move") if public else (Level.NOTICE, "If the repository is public, move")
    for each in check.under(Rule.FORK_ON_OWN_HOST):
        leg, hosts = each.leg, [offer.place for offer in each.offers if offer.rent is None]
        hosts += ["a self-hosted runner"] if check.capacity.unseen and not each.offers else []
        if leg.occasion.from_fork and hosts and _runs_the_pulls_code(leg):
            says = (
                f"runs code from a fork's pull request on {hosts[0]}, which outlives the job. {move} it to "
                "a pool or to GitHub's runners, or add "
                f"`if: {NO_FORKS}`"
            )
            yield _on(leg.job, "runs-on", Rule.FORK_ON_OWN_HOST, level, says)
            if not public:  # one is enough for what may not apply
                return


def _runs_the_pulls_code(leg: Leg) -> bool:
    """`pull_request_target` runs the base's code, unless a step fetches the other."""
    return leg.occasion.event != "pull_request_target" or any(
        _PULLS_CODE.search(as_text(table(step.get("with")).get("ref")))
        or _FETCHES.search(as_text(step.get("run")))
        for step in map(table, listed(leg.job.table.get("steps")))
    )


RULES = (
    unresolved_expressions,
    unmatched_labels,
    no_timeouts,
    tight_timeouts,
    wide_matrices,
    waking_schedules,
    uncancelled_runs,
    forks_on_own_hosts,
)


def _on(job: Job, key: str, rule: Rule, level: Level, says: str) -> Finding:
    return Finding(rule, level, job.workflow.file, job.line(key), job.key, f"Job {_short(job.key)} {says}.")


def _on_trigger(leg: Leg, rule: Rule, message: str, monthly_usd: float | None = None) -> Finding:
    job = leg.calls[0].job
    return Finding(rule, Level.WARNING, job.workflow.file, leg.occasion.line, job.key, message, monthly_usd)


def _named(labels: frozenset[str]) -> str:
    return f"[{_short(', '.join(sorted(labels)))}]"


def _short(written: object) -> str:
    text = " ".join(as_text(written)[: 4 * SHOWN_CHARACTERS].split())
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."
