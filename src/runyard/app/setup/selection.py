"""What is to be served, from flags or from answers, and its place in the config."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from runyard.app.setup.wishes import BadWish, Dialogue, Home, Wishes
from runyard.config import values
from runyard.config.editing import Draft
from runyard.core.jobs import owner_of
from runyard.core.policy import Policy

MOST_LISTED = 30
HOMES = {
    Home.TERMINAL: "in a terminal, with `runyard up`",
    Home.SERVICE: "on this machine from boot, as a service (run this with sudo)",
    Home.LAMBDA: "in AWS, with EC2 instances alone and no machine of yours",
}

Canonical = Callable[[str, str], str]  # of a name as it was typed, on a GitHub


@dataclass(slots=True)
class Selection:
    url: str
    repos: list[str] = field(default_factory=list)  # `owner/*` too
    orgs: list[str] = field(default_factory=list)
    allow_public: list[str] = field(default_factory=list)

    @classmethod
    def wished(cls, wishes: Wishes, url: str) -> Self:
        def read(flag: str, texts: Iterable[str], canonical: Canonical) -> list[str]:
            try:
                return list(dict.fromkeys(canonical(text, url) for text in texts))
            except ValueError as error:
                raise BadWish(f"{flag}: {error}") from None

        return cls(
            url,
            read("--repo", wishes.repos, values.repo_or_wildcard),
            read("--org", wishes.orgs, values.org),
            read("--allow-public", wishes.allow_public, values.exact_repo),
        )

    def add_to(self, draft: Draft) -> None:
        """Only ever adds, and nothing that is there in another spelling."""
        policy = draft.check().policy
        for key, wanted, present in (
            ("repos", self.repos, served_repos(policy)),
            ("orgs", self.orgs, policy.orgs),
            ("allow_public", self.allow_public, policy.allow_public),
        ):
            for name in dict.fromkeys(wanted):
                if name not in present:
                    draft.add_item(("github", key), name)


def served_repos(policy: Policy) -> frozenset[str]:
    return policy.repos | {f"{owner}/*" for owner in policy.owners}


def ask_home(dialogue: Dialogue) -> Home:
    dialogue.tell(
        "Where will runyard run?", *(f"  {number}  {HOMES[home]}" for number, home in enumerate(Home, 1))
    )
    answers = {"": Home.TERMINAL, **{str(number): home for number, home in enumerate(Home, 1)}}
    while (answer := dialogue.ask("A number [1]:")) not in answers:
        dialogue.tell(f"Type a number from 1 to {len(Home)}.")
    return answers[answer]


def ask_owner(dialogue: Dialogue, url: str) -> str:
    while True:
        try:
            return values.org(dialogue.ask("Which user or organisation owns the repositories?"), url)
        except ValueError as error:
            dialogue.tell(str(error))


def ask_repos(dialogue: Dialogue, url: str, is_public: Mapping[str, bool], may_skip: bool) -> list[str]:
    """`is_public` has the repositories to offer, the likeliest first."""
    menu = {str(number): repo for number, repo in enumerate(list(is_public)[:MOST_LISTED], 1)}
    dialogue.tell(
        "Which repositories should it serve?",
        *(f"  {number:>2}  {repo}{'  (public)' * is_public[repo]}" for number, repo in menu.items()),
    )
    if len(is_public) > len(menu):
        dialogue.tell("      and more, which you can name")
    for owner, _ in Counter(owner_of(repo) for repo in is_public if not is_public[repo]).most_common(1):
        dialogue.tell(f"{owner}/* serves all of that owner's private repositories, and new ones too.")
    question = f"Numbers, or any OWNER/NAME or OWNER/*{' [add none]' * may_skip}:"
    while True:
        words = dialogue.ask(question).replace(",", " ").split()
        try:
            if words or may_skip:
                return [menu.get(word) or values.repo_or_wildcard(word, url) for word in words]
        except ValueError as error:
            dialogue.tell(f"{error}, or a number from the list")


def confirm_public(dialogue: Dialogue, repo: str) -> None:
    danger = f"{repo} is public: anyone's pull request could run code on your machines."
    if dialogue.can_ask:
        dialogue.tell(danger)
        if dialogue.ask("To serve it all the same, type its full name:").lower() == repo:
            return
        danger = f"{repo} was not confirmed."
    raise BadWish(f"{danger} Leave it out, or add `--allow-public {repo}`.")
