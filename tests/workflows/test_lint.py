import fnmatch
import json
from dataclasses import replace
from pathlib import Path
from subprocess import run
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runyard.app.lint.capacity import capacity_of
from runyard.config.load import load_settings
from runyard.workflows import checkout
from runyard.workflows.expressions import may_hold, resolve
from runyard.workflows.lint import lint_files
from runyard.workflows.matrix import expand
from runyard.workflows.reader import read_workflow
from runyard.workflows.rules import CANCELLING, NO_FORKS
from runyard.workflows.tools import needed_tools

EXAMPLES = sorted((Path(__file__).parents[2] / "examples/workflows").glob("*.yml"))
CONFIG = """
state_dir = "state"
github = {url = "http://127.0.0.1:9", repos = ["acme/app"], allow_public = ["acme/open"]}
host = {name = "studio", slots = 3, labels = ["own"], lanes.sim = {slots = 1, labels = ["ios"]}}
admission = {mode = "enforce", max_wait_s = 600}
pools.big = {slots = 2, max = 2, hourly_usd = 0.5, idle_s = 960}
"""
CANCELS = "concurrency: {group: '${{ github.head_ref || github.run_id }}', cancel-in-progress: true}\n"


def capacity(folder, more=""):
    (folder / "config.toml").write_text(CONFIG + more)
    return capacity_of(load_settings(folder / "config.toml"), None)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return capacity(tmp_path_factory.mktemp("lint"))


def workflow(runs_on="own", *keys, on="push", top="", timeout=30):
    keys = [f"runs-on: {runs_on}", *keys, *([f"timeout-minutes: {timeout}"] if timeout else [])]
    return f"on: {on}\n{top}jobs:\n  a:\n" + "".join(f"    {key}\n" for key in keys)


def lint(fleet, text, repo="acme/app", **others):
    files = {f".github/workflows/{name}.yml": each.encode() for name, each in {"ci": text, **others}.items()}
    return lint_files(files, fleet, repo)


def rules(*arguments, **keywords):
    return [finding.rule for finding in lint(*arguments, **keywords)]


@pytest.mark.parametrize(
    "form",
    [
        "LABEL",
        "[Self-Hosted, LABEL]",
        "{group: g, labels: LABEL}",
        "{labels: [self-hosted, LABEL]}",
        "${{ matrix.OS }}",
        "[self-hosted, '${{ matrix.os }}']",
        "${{ matrix.target.runner }}",
        "${{ matrix['target'].runner[1] }}",
        "${{ inputs.runner }}",
        "${{ github.event.inputs.runner }}",
        "${{ matrix.none || 'LABEL' }}",
        "${{ vars.BIG == 'yes' && 'LABEL' || 'ubuntu-latest' }}",
        "${{ github.repository != 'acme/app' && 'other' || 'LABEL' }}",
        "${{ format('{0}{1}', '', matrix.os) }}",
        """${{ fromJSON('["self-hosted","LABEL"]') }}""",
        "${{ case(!startsWith(matrix.os, 'x') && 2 > '1', join(fromJSON(toJSON(matrix.os))), 'other') }}",
    ],
)
def test_every_form_of_runs_on_is_resolved(fleet, form):
    matrix = "strategy: {matrix: {os: [LABEL], target: [{runner: [self-hosted, LABEL]}]}}"
    text = workflow(form, matrix, on="{workflow_dispatch: {inputs: {runner: {default: LABEL}}}}")
    assert rules(fleet, text.replace("LABEL", "own")) == []
    assert [(each.rule, each.line) for each in lint(fleet, text.replace("LABEL", "gpu"))] == [
        ("unmatched-label", 4)
    ]


def wide(count, more=""):
    return f"strategy: {{{more}matrix: {{n: {[*range(count)]}}}}}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (workflow("ubuntu-latest", wide(300), on="pull_request", timeout=None), []),
        (workflow("depot-ubuntu-24.04-4"), []),
        (workflow("[own, big]"), ["unmatched-label"]),
        (workflow("own", wide(4, "max-parallel: '4', ")), ["wide-matrix"]),
        (workflow("own", "strategy: {matrix: '${{ fromJSON(vars.M) }}'}"), ["unresolved-expression"]),
        (
            workflow(on="pull_request", top=CANCELS.replace("github.head_ref ||", "vars.A }}${{")),
            ["no-cancel-superseded"],
        ),
        (workflow("gpu", "if: github.repository == 'else/where'"), []),
        (workflow("{group: larger}"), ["unverified-label"]),
        (workflow("${{ vars.RUNNER }}"), ["unresolved-expression"]),
        (
            workflow("${{ matrix.os }}", "strategy: {matrix: '${{ fromJSON(vars.M) }}'}"),
            ["unresolved-expression"],
        ),
        (workflow(timeout=None), ["no-timeout"]),
        (workflow(timeout=10), ["tight-timeout"]),
        (workflow(timeout=11), []),
        (workflow("big", timeout=5), []),
        (workflow(timeout="${{ vars.T }}"), ["unresolved-expression"]),
        (workflow("own", wide(3)), []),
        (workflow("own", wide(4)), ["wide-matrix"]),
        (workflow("own", wide(9, "max-parallel: 3, ")), []),
        (workflow("ios", wide(2)), ["wide-matrix"]),
        (workflow("self-hosted", wide(7)), []),
        (workflow("own", wide(257, "max-parallel: 1, ")), ["wide-matrix"]),
        (workflow(on=f"{{schedule: {[{'cron': '0 0 * * *'}] * 101}}}"), ["unreadable-file"]),
        (workflow(on="[pull_request]"), ["no-cancel-superseded"]),
        (workflow(on="{pull_request: {types: [closed]}}"), []),
        (workflow(on="pull_request", top=CANCELS), []),
        (workflow("own", CANCELS.strip(), on="pull_request"), []),
        (workflow(on="pull_request", top=CANCELS.replace("head_ref", "sha")), ["no-cancel-superseded"]),
        (workflow(on="pull_request", top="concurrency: one\n"), ["no-cancel-superseded"]),
        (workflow("gpu  # runyard: ignore[no-timeout, unmatched-label]"), []),
        (workflow("gpu", top="# runyard: ignore[unmatched-label]\n"), []),
        (
            workflow("gpu") + "  # runyard: ignore[unmatched-label]\n  b: {runs-on: gpu}\n",
            ["unmatched-label"],
        ),
    ],
)
def test_each_rule_is_raised_only_where_it_holds(fleet, text, expected):
    assert rules(fleet, text) == expected


def test_a_schedule_costs_its_boots_and_idle_windows_and_only_on_a_pool(fleet):
    def cost(runs_on, *crons, condition="true"):
        on = f"{{schedule: {[{'cron': cron} for cron in crons]}}}"
        return [each.monthly_usd for each in lint(fleet, workflow(runs_on, f"if: {condition}", on=on))]

    assert cost("big", "0 * * * *") == [pytest.approx(730 * 20 / 60 * 0.5, abs=0.01)]
    assert cost("big", "0 * * * *", "10 * * * *") == [pytest.approx(730 * 26 / 60 * 0.5, abs=0.01)]
    assert cost("big", "0 * * * MON-FRI") == [pytest.approx(730 * 20 / 60 * 0.5 * 5 / 7, rel=0.01)]
    assert cost("big", "*/5 * * * *") == [365]
    assert cost("big", "0 3 * * *") == cost("big", "hourly") == cost("self-hosted", "0 * * * *") == []
    assert cost("big", "0 * * * *", "0 3 * * *", condition="github.event.schedule == '0 3 * * *'") == []


def test_a_fork_is_reported_on_own_hosts_of_a_public_repository_unless_guarded(fleet):
    def reaches(runs_on, *keys, on="pull_request", repo="acme/open", more=""):
        return rules(fleet, workflow(runs_on, *keys, on=on, top=CANCELS) + more, repo) == ["fork-on-own-host"]

    guard = "if: github.event.pull_request.head.repo.full_name == github.repository"
    checkout = (
        "steps: [{uses: actions/checkout@v4, with: {ref: '${{ github.event.pull_request.head.sha }}'}}]"
    )
    assert reaches("own")
    assert reaches("own", checkout, on="pull_request_target")
    assert not reaches("own", on="pull_request_target")
    assert not reaches("own", repo="acme/app")
    assert reaches("own", on="pull_request_review")
    assert not reaches("big")
    assert not reaches("own", "if: github.ref_name == github.event.repository.default_branch")
    assert not reaches("own", "if: github.base_ref == null")
    assert not reaches("own", "if: github.event.pull_request.head.repo.id == github.repository_id")
    assert not reaches("own", guard, repo="")
    assert not reaches("own", "if: contains(github.event.pull_request.labels.*.name, 'safe')")
    guarded = f"  b:\n    runs-on: ubuntu-latest\n    {guard}\n"
    assert not reaches("own", "needs: b", more=guarded)
    assert not reaches("own", "needs: b", "if: always() && needs.b.result == 'success'", more=guarded)
    assert reaches("own", "needs: b", "if: always()", more=guarded)
    assert not reaches("${{ github.event.pull_request.head.repo.fork && 'ubuntu-latest' || 'own' }}")


@pytest.mark.parametrize("event", ["pull_request", "pull_request_target"])
def test_the_fixes_that_are_offered_work_and_leave_a_push_alone(fleet, event):
    def found(on):
        steps = "steps: [{run: gh pr checkout 1}]"
        text = workflow("own", f"if: {NO_FORKS}", steps, on=on, top=f"{CANCELLING}\n", timeout=None)
        return rules(fleet, text, "acme/open")

    assert found(event) == found("push") == ["no-timeout"]


def test_a_fork_is_reported_where_the_hosts_or_the_repository_are_unknown(tmp_path):
    def levels(fleet):
        found = lint(fleet, workflow("[self-hosted, gpu]", on="pull_request", top=CANCELS), repo="")
        return [each.level for each in found if each.rule == "fork-on-own-host"]

    fleet = capacity(tmp_path, 'agents.listen = "127.0.0.1:0"')
    assert levels(fleet) == ["warning"]
    assert levels(replace(fleet, policy=replace(fleet.policy, allow_public=frozenset()))) == ["notice"]


def test_a_reusable_workflow_is_judged_by_its_callers_and_a_broken_file_stops_no_other(fleet):
    callee = workflow("${{ inputs.runner }}", on="{workflow_call: {inputs: {runner: {default: gpu}}}}")
    call = "on: push\njobs:\n  c:\n    uses: ./.github/workflows/callee.yml\n    with: {runner: own}\n"
    assert rules(fleet, callee) == ["unmatched-label"]
    assert rules(fleet, call, callee=callee) == rules(fleet, call, callee=call) == []
    found = lint(fleet, f"{call}    {wide(4)}\n", callee=callee, broken="jobs: [")
    assert [(each.rule, Path(each.file).stem) for each in found] == [
        ("unreadable-file", "broken"),
        ("wide-matrix", "ci"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("on: push", "true: push", 1),
        ("on: push", "on: true", 1),
        ("on: push", "", 1),
        ("runs-on", "runs_on", 3),
    ],
)
def test_a_slip_that_would_pass_the_rules_unseen_is_an_error(fleet, old, new, line):
    [finding] = lint(fleet, workflow().replace(old, new))
    assert (finding.rule, finding.line) == ("unreadable-file", line)


@pytest.mark.parametrize(("limit", "value"), [("MOST_FILES", 2), ("MOST_TOTAL_MB", 0)])
def test_a_checkout_is_read_with_either_suffix_up_to_its_limits(tmp_path, monkeypatch, limit, value):
    (folder := tmp_path / checkout.FOLDER).mkdir(parents=True)
    for name in ("a.yml", "b.yaml", "c.YML", "d.txt"):
        (folder / name).write_text(workflow())
    assert [Path(file).stem for file in checkout.workflows_in(tmp_path)] == ["a", "b", "c"]
    monkeypatch.setattr(checkout, limit, value)
    with pytest.raises(checkout.CheckoutError, match="limit"):
        checkout.workflows_in(tmp_path)


@pytest.mark.parametrize("more", ['agents.listen = "127.0.0.1:0"', 'tiers.order = ["studio", "laptop"]'])
def test_no_label_is_called_unmatched_while_there_may_be_other_hosts(tmp_path, more):
    assert rules(capacity(tmp_path, more), workflow("gpu")) == ["unverified-label"]


@pytest.mark.parametrize(("pool", "rule"), [("big", "unmatched-label"), ("", "unverified-label")])
def test_a_host_that_has_not_reported_may_have_any_label_but_a_booting_instance_may_not(tmp_path, pool, rule):
    (tmp_path / "config.toml").write_text(CONFIG)
    host = SimpleNamespace(name="new", pool=pool, labels=[], slots=0, standing=[])
    state = SimpleNamespace(hosts=[host], pools=[], unmanaged=[])
    assert rules(capacity_of(load_settings(tmp_path / "config.toml"), state), workflow("gpu")) == [rule]


def test_include_extends_the_legs_that_exclude_left_and_adds_those_that_match_none():
    include = [
        {"tier": 1},
        {"os": "mac", "tier": 2},
        {"os": "mac", "v": {"n": 1}},
        {"os": "bsd"},
        {"os": "bsd"},
    ]
    versions = [{"n": 1, "lts": True}, {"n": 2}]
    matrix = {
        "os": ["linux", "mac"],
        "v": versions,
        "exclude": [{"os": "MAC", "v": {"n": "1"}}],
        "include": include,
    }
    assert expand(matrix).legs == [
        {"os": "linux", "v": versions[0], "tier": 1},
        {"os": "linux", "v": versions[1], "tier": 1},
        {"os": "mac", "v": versions[1], "tier": 2},
        *include[2:],
    ]


WORDS = (
    "matrix vars.x 'a' 1e999 null fromJSON( toJSON( format( join( case( ) ( [ ] . * , ! && || == < '{0}' }}"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8))
def test_no_expression_stops_the_lint(fleet, words):
    text = workflow(f'"${{{{ {" ".join(words)} }}}}"', wide(2))
    assert set(rules(fleet, text)) <= {"unresolved-expression", "unmatched-label"}


def test_the_tools_of_a_job_are_those_that_it_runs_and_does_not_install():
    script = r'run: "A=1 make all | jq . && echo \"then; go\" # cmake\nnpm ci\nbrew install yq; yq"'
    steps = f"steps: [{{uses: actions/setup-node@v4}}, {{{script}}}]"
    files = {
        "host.yml": workflow("[self-hosted, own]", steps, "services: {db: {image: postgres}}"),
        "container.yml": workflow("big", steps, "container: alpine"),
        "hosted.yml": workflow("ubuntu-latest", steps),
    }
    needs = needed_tools({name: text.encode() for name, text in files.items()})
    assert {(need.tool, *sorted(need.labels)) for need in needs} == {
        ("docker", "big"),
        *((tool, "own", "self-hosted") for tool in ("docker", "make", "jq", "brew")),
    }


@pytest.mark.parametrize("first", ["source ~/.cargo/env", 'echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"'])
def test_a_job_that_extends_its_own_path_needs_nothing_on_the_hosts(first):
    text = workflow("own", "steps:", f"- run: {first}", "- run: cargo test")
    assert needed_tools({"ci.yml": text.encode()}) == []


@pytest.mark.parametrize(
    ("event", "touched", "forced", "started"),
    [
        ("pull_request", [], [], set()),
        ("pull_request", ["api"], [], {"api"}),
        ("pull_request", ["web"], [], {"web", "accessibility"}),
        ("pull_request", [], ["web"], {"web"}),
        ("push", ["api"], [], set()),
        ("push", ["api", "web"], [], {"accessibility"}),
        ("workflow_dispatch", [], [], {"accessibility"}),
        ("workflow_dispatch", [], ["api", "web"], {"api", "web", "accessibility"}),
    ],
)
def test_the_example_starts_only_the_jobs_that_a_change_needs(event, touched, forced, started):
    jobs = read_workflow(EXAMPLES[0].with_name("changed-jobs.yml").read_bytes())["jobs"]
    outputs = {"touched": json.dumps(touched), "jobs": json.dumps(forced)}
    context = {"github": {"event_name": event}, "needs": {"changes": {"outputs": outputs}}}
    starting = {key for key, job in jobs.items() if may_hold(job.get("if"), context)}
    assert starting == {"changes", "gate", *started}


@pytest.mark.parametrize(
    ("failing", "passes"), [("", True), ("firefox", True), ("webkit", True), ("chromium", False)]
)
def test_the_browser_examples_gate_fails_only_for_chromium_and_each_leg_has_its_own_report(failing, passes):
    jobs = read_workflow(EXAMPLES[0].with_name("browser-matrix.yml").read_bytes())["jobs"]
    strategy = jobs["e2e"]["strategy"]
    legs = {
        (leg["browser"], leg["shard"]): resolve(jobs["e2e"], {"matrix": leg})
        for leg in expand(strategy["matrix"]).legs
    }
    failed = any(browser == failing and not leg["continue-on-error"] for (browser, _), leg in legs.items())
    context = {"needs": {"e2e": {"result": "failure" if failed else "success"}}}
    [refusal] = jobs["gate"]["steps"]
    assert (jobs["gate"]["if"], refusal["run"], strategy["fail-fast"]) == ("always()", "exit 1", False)
    assert may_hold(refusal["if"], context) != passes

    [pattern] = [
        step["with"]["pattern"] for step in jobs["merge-reports"]["steps"] if "download" in str(step)
    ]
    uploads = {leg["steps"][-1]["with"]["name"] for leg in legs.values()}
    assert len(fnmatch.filter(uploads, pattern)) == len(legs) == 4


def test_the_examples_pass_actionlint_and_our_own_lint(fleet, program):
    assert len(EXAMPLES) >= 2
    checked = run([program("actionlint"), *EXAMPLES], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
    assert lint_files({path.name: path.read_bytes() for path in EXAMPLES}, fleet, "acme/app") == []
