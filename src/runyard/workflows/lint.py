"""What in a repository's workflows wastes a fleet, or cannot run on it."""

from functools import cache, partial

from runyard.workflows.capacity import Capacity
from runyard.workflows.findings import Finding, Level, Rule
from runyard.workflows.legs import all_legs
from runyard.workflows.reader import Unreadable
from runyard.workflows.rules import RULES, Check, Placed
from runyard.workflows.workflow import Files, read_all


def lint_files(files: Files, capacity: Capacity, repo: str = "") -> list[Finding]:
    """In the order of file and line. `repo` is empty if unknown."""
    workflows, broken = read_all(files)
    serving = cache(partial(capacity.serving, repo))
    findings: dict[Finding, None] = {}
    for workflow, legs in all_legs(workflows, repo):
        if isinstance(legs, Unreadable):
            broken[workflow.file] = legs
            continue
        placed = [Placed(leg, ask, serving(ask.labels)) for leg in legs for ask in leg.asks if ask]
        check = Check(capacity, repo, legs, placed)
        findings |= dict.fromkeys(finding for rule in RULES for finding in rule(check))
    unreadable = [
        Finding(Rule.UNREADABLE_FILE, Level.ERROR, file, error.line, "", f"This file is unchecked: {error}.")
        for file, error in broken.items()
    ]
    return sorted([*_without_echoes(findings), *unreadable], key=lambda each: (each.file, each.line))


def _without_echoes(findings: dict[Finding, None]) -> list[Finding]:
    """A job that is sure to ask for some labels on one occasion is not also said to perhaps do so."""
    said = {(each.file, each.line, each.message) for each in findings}
    return [
        each
        for each in findings
        if (sure := each.message.replace(" may ask for ", " asks for ", 1)) == each.message
        or (each.file, each.line, sure) not in said
    ]
