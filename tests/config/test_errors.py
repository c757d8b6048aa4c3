import json
from contextlib import suppress

import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runyard.config.load import ConfigError
from runyard.config.locate import MAX_FILE_KB
from runyard.config.schema import keys


def test_all_errors_are_listed_at_once_by_key(errors):
    found = errors(
        """
        listen = 7878
        [github]
        repos = ["https://other.example.com/a/b", "fine/repo", 3]
        app = { id = 1 }
        [host]
        slot = 2
        lanes.host = { slots = 0 }
        """,
        "nonsense",
    )
    assert sorted(key for key, _ in found) == [
        "--repo",
        "github.app.private_key_file",
        "github.repos",
        "github.repos",
        "host.lanes.host",
        "host.lanes.host",
        "host.lanes.host.slots",
        "host.slot",
        "listen",
    ]


WRONG = {
    "state_dir": ['""', "3", '"a\\u0000"', '"~no-such-user/x"'],
    "listen": ['"7878"', '":7878"', '"::1:80"', '"h:65536"', '"http://h:1"', '"1.2.3.999:1"', '"a b:1"'],
    "github": ["1", "[]"],
    "github.url": [
        '"github.com"',
        '"http://github.com"',
        '"http://192.168.0.1.example.com"',
        '"https://h/api/v3"',
        '"https://h:x"',
        '"https://["',
    ],
    "github.repos": [
        '"a/b"',
        *(
            json.dumps([repo])
            for repo in ("a", "a/b/c", "a/..", "../b", "a/b?x", "a/%2e", "*/*", "a/b*", "a/é")
        ),
    ],
    "github.orgs": ['["a/b"]', '[".."]'],
    "github.allow_public": ['["a/*"]', "true"],
    "host.name": ['"../x"', '"a b"', '""', f'"{"a" * 33}"'],
    "host.slots": ["-1", '"2"', "2.0", "true"],
    "host.labels": ['["a,b"]', '[" "]', '["a\\nb"]'],
    "host.warm": ['"yes"', "1"],
    "host.run_as": ['"-x"', '""'],
    "host.min_free_disk_gb": ["nan", "inf", "-1", '"10GB"', "true"],
    "host.env.A": ["1", '"\\u0000"'],
    'host.env."A=B"': ['"x"'],
    "host.lanes.x": ["{ slots = 1 }", "{ slots = 1, labels = [] }", "1"],
    "host.lanes.HOST": ['{ slots = 1, labels = ["a"] }'],
    "tiers.order": ['["a", "A"]', '["a/b"]'],
    "store.keep_days": ["0", "2027-01-01"],
}


@pytest.mark.parametrize(("key", "value"), [(key, value) for key in WRONG for value in WRONG[key]])
def test_a_wrong_value_is_one_error_under_its_key(errors, key, value):
    assert [found for found, _ in errors(f"{key} = {value}")] == [key]


def test_a_wrong_url_does_not_condemn_the_repos_pasted_from_it(errors):
    found = errors('[github]\nurl = "ghe.example.com"\nrepos = ["https://ghe.example.com/a/b"]')
    assert [key for key, _ in found] == ["github.url"]


def test_lanes_that_differ_only_in_case_are_refused(errors):
    lane = '{ slots = 1, labels = ["a"] }'
    assert [key for key, _ in errors(f"[host.lanes]\nsim = {lane}\nSim = {lane}")] == ["host.lanes.Sim"]


@pytest.mark.parametrize(
    ("line", "nearest"),
    [
        ("host.slot = 1", "host.slots"),
        ("host.Run-As = 1", "host.run_as"),
        ("github.token = 1", "github.token_file"),
        ("hosts.slots = 1", "mean host?"),
        ("slots = 1", "host.slots"),
        ("repos = []", "github.repos"),
        ("host.repos = []", "github.repos"),
        ("github.state_dir = 1", "mean state_dir"),
        ("app.id = 1", "[github.app]"),
        ('host.lanes.x = { slots = 1, repos = ["a/b"], lables = [] }', "host.lanes.x.labels"),
        ("store.zzz = 1", "keep_days"),
    ],
)
def test_an_unknown_key_suggests_the_nearest(errors, line, nearest):
    [(_, message)] = errors(line)
    assert nearest in message


@pytest.mark.parametrize(
    "line",
    [
        'github.token = "hunter2"',
        'github.url = "https://me:hunter2@github.com"',
        'github.repos = ["https://me:hunter2@other.example.com/a/b"]',
        'github.repos = ["https://me:hunter2@github.com/a/b/c"]',
        'host.env = ["A=hunter2"]',
    ],
)
def test_a_misplaced_secret_is_not_repeated(errors, line):
    assert "hunter2" not in str(errors(line))


def test_control_characters_in_the_file_do_not_reach_the_terminal(errors):
    found = errors('"\\u001b[2J" = 1\nhost.name = "\\u001b[2J"')
    assert [(key + message).isprintable() for key, message in found] == [True, True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[host]\n\nslots = = 2\n", "line 3"),
        ('[host]\nlabels = ["a",\n', "line 2"),
        (b"\xef\xbb\xbf[host]\n# caf\xe9", "line 2"),
        ("[host]".encode("utf-16"), "UTF-8"),
        ("a = " + "[" * 5000, "nested"),
        ("#" * (MAX_FILE_KB * 1024 + 1), f"{MAX_FILE_KB} KB"),
    ],
    ids=["syntax", "cut short", "latin-1", "utf-16", "deep", "large"],
)
def test_an_unreadable_file_is_one_error_that_names_the_cause(errors, content, cause):
    [(key, message)] = errors(content)
    assert key == ""
    assert cause in message


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    key=st.sampled_from([".".join((*key.table, key.name)) for key in keys()]),
    value=st.recursive(st.text() | st.integers() | st.floats() | st.booleans() | st.dates(), st.lists),
)
def test_any_value_gives_settings_or_a_config_error(load, key, value):
    with suppress(ConfigError):
        assert load(f"{key} = {tomlkit.item(value).as_string()}").state_dir.is_absolute()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[host]\nname = \u201csecret\u201d\n", "left double quotation mark"),
        ("[host]\nslots =\xa03\n", "no-break space"),
        ("```toml\n[host]\n```\n", "backticks"),
        ("{\\rtf1\\ansi slots = 3}", "rich text"),
        ("[host]\rslots = 3\r", "line endings"),
        ("[host]\r\nname = secret\r\n", "double quotes"),
        ("[host]\nwarm = True\n", "lower case"),
    ],
)
def test_what_pasting_or_a_word_processor_leaves_is_named_and_no_value_is_quoted(errors, content, cause):
    [(_, message)] = errors(content)
    assert cause in message
    assert "secret" not in message


def test_some_other_file_gets_a_short_answer(errors):
    found = errors("".join(f"key_{number} = 1\n" for number in range(8000)))
    assert len(found) == 41
    assert "7,960 more" in found[-1][1]
