import pytest

from runyard.workflows.reader import MAX_FILE_KB, Unreadable, read_workflow

PLAIN = """\
on: push
jobs:
  a:
    env: &shared
      A:\tyes
    steps:
      - run: |
          x
  b:
    env: *shared
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize("saved", [PLAIN, "\ufeff" + PLAIN.replace("\n", "\r\n")])
def test_a_file_reads_the_same_however_it_was_saved(saved):
    document = read_workflow(saved.encode())
    env = {"A": "yes"}
    assert document == {
        "on": "push",
        "jobs": {"a": {"env": env, "steps": [{"run": "x\n"}]}, "b": {"env": env}},
    }
    assert document["jobs"].lines == {"a": 3, "b": 9}


def test_scalars_are_those_of_yaml_1_2():
    written = b"jobs: {a: {v: [no, True, ~, 3.10, '3.10', 010, 0x10, 0o10, 1_0, 2024-01-01, !!str 1, 1e3]}}"
    expected = ["no", True, None, 3.1, "3.10", 10, 16, 8, "1_0", "2024-01-01", "1", 1000]
    assert read_workflow(written)["jobs"]["a"]["v"] == expected


@pytest.mark.parametrize(
    ("content", "line"),
    [
        pytest.param(b"", 1, id="empty"),
        pytest.param(b"jobs:\n  a: {}\n  A: {}\n", 3, id="twice"),
        pytest.param(b"jobs:\n  a: &a {}\n  b:\n    <<: *a\n", 4, id="merge"),
        pytest.param(b"jobs: &j\n  a: *j\n", 2, id="loop"),
        pytest.param(b"jobs:\n  a: {}\n---\nb: 1\n", 3, id="two documents"),
        pytest.param(b"jobs:\n  a:\n    if: !cancelled()\n", 3, id="tag"),
        pytest.param(PLAIN.encode("utf-16"), 1, id="utf-16"),
        pytest.param("a: éé\nb: \0".encode(), 2, id="control character"),
        pytest.param(b"jobs:\n  a: {name: \xe9t\xe9}\n", 2, id="latin-1"),
        pytest.param(b"jobs:\n  a: text\n", 2, id="no table"),
        pytest.param(b"[" * 500_000, 1, id="deep"),
        pytest.param(BOMB.encode(), 14, id="bomb"),
        pytest.param(TOWER.encode(), 50, id="deep by aliases"),
        pytest.param(b"a: &a " + b"x" * 900_000 + b"\nb: [*a,*a,*a,*a,*a,*a]", 2, id="long by aliases"),
        pytest.param(PLAIN.encode() + b"#" * MAX_FILE_KB * 1024, 1, id="large"),
    ],
)
def test_what_github_refuses_is_refused_with_its_line(content, line):
    with pytest.raises(Unreadable) as refused:
        read_workflow(content)
    assert refused.value.line == line


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        ("\tname: a", "tab"),
        ("    name:\xa0a", "no-break space"),
        ("<<<<<<< HEAD", "merge conflict"),
        ("```", "fence"),
        ("    name: */5 * * * *", "alias"),
        ("    name: [a, ${{ b }}]", "needs quotes"),
        ("    name: " + "[" * 5000, "50 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_a_common_slip_is_named_on_its_own_line(typed, named):
    with pytest.raises(Unreadable, match=named) as refused:
        read_workflow(f"jobs:\n  a:\n    runs-on: own\n{typed}\n    timeout-minutes: 5\n".encode())
    assert refused.value.line == 4


def test_a_harmless_look_alike_of_a_slip_does_not_hide_the_real_error():
    with pytest.raises(Unreadable, match="line 4: mapping values"):
        read_workflow("jobs:\n  a:\n    runs-on: own # a\xa0Mac\n    name: a: b\n".encode())
