import sys
from collections.abc import Iterator
from shlex import quote
from typing import assert_never

from runyard.app.setup.selection import served_repos
from runyard.app.setup.steps import Outcome, set_up
from runyard.app.setup.wishes import BadWish, Home, SetupError, Wishes
from runyard.cli.terminal import Document, Failure, complain, report
from runyard.config.locate import default_config_file

INTERRUPTED = 130


class Terminal:
    """It speaks on stderr, which leaves stdout to the result."""

    def __init__(self) -> None:
        self.can_ask = bool(sys.stdin) and sys.stdin.isatty()

    def tell(self, *lines: str) -> None:
        complain("\n".join(lines))

    def ask(self, question: str) -> str:
        print(question, end=" ", file=sys.stderr, flush=True)
        if not (line := sys.stdin.buffer.readline()):
            raise KeyboardInterrupt
        return line.decode(errors="replace").strip()


def run_init(wishes: Wishes, as_json: bool) -> None:
    try:
        outcome = set_up(wishes, Terminal())
    except SetupError as error:
        raise Failure(str(error), 2 if isinstance(error, BadWish) else 1) from None
    except KeyboardInterrupt:
        raise Failure("\nStopped. The same command carries on from here.", INTERRUPTED) from None
    policy, app = outcome.policy, outcome.app
    document = {
        "config": str(outcome.file),
        "controller": outcome.home,
        "repos": sorted(served_repos(policy)),
        "orgs": sorted(policy.orgs),
        "allow_public": sorted(policy.allow_public),
        "credential": outcome.credential,
        "app": app and {"id": app.id, "private_key_file": str(app.private_key_file)},
        "registered_with": outcome.tried_with,
        "note": _note(outcome),
        "next": _next_command(outcome),
    }
    report(document, _lines, as_json)


def _note(outcome: Outcome) -> str:
    match outcome.home:
        case Home.TERMINAL if outcome.app:
            return "Jobs under `runyard up` can read the App's key, unless host.run_as is another user."
        case Home.TERMINAL:
            return (
                "No GitHub App was made: in a terminal, jobs run with your rights and could read its key. "
                "So runyard borrows that token, and stores none. `--controller service` makes an App."
            )
        case Home.SERVICE if outcome.installed:
            return "Installing again restarts the controller with these settings, and ends no job."
        case Home.SERVICE:
            return "Installing hands the App's key to the controller's own user."
        case Home.LAMBDA:
            return (
                "Look over [pools] first. Deploying stores the App's key in AWS. "
                "Run no jobs as this user on this machine: they could read the key."
            )
        case _:
            assert_never(outcome.home)


def _next_command(outcome: Outcome) -> str:
    option = f" --config {quote(str(outcome.file))}"
    if outcome.home is Home.SERVICE:  # which would prefer the config of whoever ran sudo
        return f"sudo runyard service install{'' if outcome.installed else option}"
    verb = "aws deploy" if outcome.home is Home.LAMBDA else "up"
    return f"runyard {verb}{'' if outcome.file == default_config_file() else option}"


def _lines(document: Document) -> Iterator[str]:
    yield f"Registered a trial runner with {document['registered_with']}, and removed it."
    yield f"{document['config']} serves {', '.join(document['orgs'] + document['repos'])}."
    yield f"The credential is {document['credential']}."
    yield from (document["note"], "", f"Next: {document['next']}")
