import re
import shlex

import pytest

from runyard.cli.commands import app
from runyard.config.load import load_settings
from tests.reference import DOCS, PAGES

MANUAL = [*DOCS.parent.glob("*.md"), *DOCS.rglob("*.md")]
CONFIG_EXAMPLES = [
    pytest.param(example, id=f"{page.name}-{number}")
    for page in sorted(MANUAL)
    if page.name != "replay.md"  # its examples are scenarios, which have tables of their own
    for number, example in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("filename", PAGES)
def test_the_reference_is_as_the_code_has_it(filename):
    assert (DOCS / filename).read_text(encoding="utf-8") == PAGES[filename](), "run `make docs`"


@pytest.mark.parametrize("example", CONFIG_EXAMPLES)
def test_each_config_example_loads(example, tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(example)
    assert load_settings(file).file == file


def test_each_command_in_an_example_is_one_that_runyard_takes():
    examples = [
        each for page in MANUAL for each in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    commands = re.findall(r"(?:^|sudo |&& |bin/)runyard ([^\n&|>)]*)", "".join(examples), re.MULTILINE)
    assert len(commands) > 50
    for command in commands:
        if not command.startswith("/") and "$" not in command:
            app.parse_args(shlex.split(command, comments=True), exit_on_error=False, print_error=False)


def places_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, place = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not place or place in places_in(target))


def test_each_link_between_pages_leads_somewhere():
    links = [(page, link) for page in MANUAL for link in re.findall(r"]\((?!http)([^)]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = (DOCS.parent / "README.md").read_text()
    assert [page for page in DOCS.rglob("*.md") if f"({page.relative_to(DOCS.parent)})" not in readme] == []
