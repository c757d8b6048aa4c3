"""The reference pages, made from the code. `make docs` writes them, and a test holds them to it."""

import inspect
from pathlib import Path

from runyard.cli.commands import app
from runyard.config.changes import FIXED_AT_START
from runyard.config.locate import MAX_FILE_KB
from runyard.config.pool_tables import MAX_AWS_NAME_LENGTH
from runyard.config.reference import reference_tables
from runyard.config.values import MAX_LABEL_LENGTH, MAX_NAME_LENGTH
from runyard.insight.wording import HEADLINES, WORDING

DOCS = Path(__file__).parent.parent / "docs"
NOTE = "<!-- Made from the code by `make docs`. -->"


def config_page():
    fixed = ", ".join(f"`{key}`" for key in sorted(FIXED_AT_START))
    return f"""# Configuration
{NOTE}

The file is `--config FILE`, else `$RUNYARD_CONFIG`, else `config.toml` in `~/.config/runyard` (on macOS,
`~/Library/Application Support/runyard`). None is needed. It is TOML in UTF-8, up to {MAX_FILE_KB} KB, and its
relative paths start from its own folder. A wrong file is refused with a list of its errors.
The name of a host or a lane may have {MAX_NAME_LENGTH} characters,
that of a pool or a stack {MAX_AWS_NAME_LENGTH}, and a label {MAX_LABEL_LENGTH}.

`up` and `agent` apply a saved file within 2 s. If it has errors, they log each and keep the old settings.
These keys need a restart, and the log says so: {fixed}.

{reference_tables()}"""


def reasons_page():
    verdicts = "\n".join(f"| `{health}` | {says} |" for health, says in HEADLINES.items())
    reasons = "\n".join(f"| `{code}` | {each.says} | {each.fix} |" for code, each in sorted(WORDING.items()))
    return f"""# Verdicts and reason codes
{NOTE}

## Verdicts
The first line of `runyard status` is the first of these that holds.

| Verdict | Meaning |
|---|---|
{verdicts}

## Reasons
Every waiting job, action and problem has one. The commands, the API and the log word it alike.

| Code | Meaning | What to do |
|---|---|---|
{reasons}
"""


def commands_page():
    sections = "\n".join(_command_sections(app, "runyard"))
    return f"""# Commands
{NOTE}

Each takes `--config FILE`, and `--json` where it reports. A wrong argument or config gives exit status 2.
Any other failure gives 1, unless the command says otherwise.

{sections}"""


def _command_sections(group, path):
    for name in sorted(name for name in group if not name.startswith("-")):
        command = group[name]
        if command.default_command is not None:
            summary = " ".join(inspect.getdoc(command.default_command).split())
            arguments = [
                f"- `{argument.name}`: {argument.parameter.help or ''}".removesuffix(": ")
                for argument in command.assemble_argument_collection()
                if argument.name not in ("--config", "--json") and argument.show
            ]
            yield "\n".join((f"### `{path} {name}`", summary, *[""] * bool(arguments), *arguments, ""))
        yield from _command_sections(command, f"{path} {name}")


PAGES = {"config.md": config_page, "reasons.md": reasons_page, "commands.md": commands_page}

if __name__ == "__main__":
    for filename, page in PAGES.items():
        (DOCS / filename).write_text(page(), encoding="utf-8")
