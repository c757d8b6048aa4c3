import base64
import hashlib
import io
import json
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from runyard.sandbox.model import JobSpec, Refused
from runyard.sandbox.server import serve
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until

RUNS = "/repos/acme/app/actions/runs"
RUNNERS = "/repos/acme/app/actions/runners"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def test_a_bad_token_a_missing_permission_and_a_hidden_repo_are_told_apart(github):
    github.add_repo("acme/secret")
    github.add_repo("acme/open", private=False)
    reader = bearer(github.add_token({"actions": "read"}, repos=["acme/app"]))
    assert github.rest.get(RUNS, headers=bearer("wrong")).status_code == 401
    assert github.rest.get(RUNS, headers=bearer(github.add_token(expires_in_s=0))).status_code == 401
    assert github.rest.get(RUNS, headers=reader).status_code == 200
    assert github.rest.get("/repos/acme/open/actions/runs", headers=reader).status_code == 200
    assert github.rest.get("/repos/acme/secret", headers=reader).status_code == 404
    refused = github.rest.post(f"{RUNNERS}/registration-token", headers=reader)
    assert (refused.status_code, refused.headers["x-accepted-github-permissions"]) == (
        403,
        "administration=write",
    )
    assert [repo["name"] for repo in github.rest.get("/orgs/acme/repos", headers=reader).json()] == [
        "app",
        "open",
    ]


def test_an_etag_holds_for_one_token_and_its_304_costs_nothing(github):
    first = github.rest.get(f"{RUNS}?status=in_progress")
    unchanged = {"if-none-match": first.headers["etag"]}
    job = github.queue_job("acme/app")
    again = github.rest.get(first.url, headers=unchanged)
    assert (again.status_code, again.headers["x-ratelimit-remaining"]) == (304, "4999")
    assert github.rest.get(first.url, headers=unchanged | bearer(github.add_token())).status_code == 200
    github.play_runner(github.jit_config("acme/app", "one")[0])
    assert github.rest.get(first.url, headers=unchanged).status_code == 200
    assert github.counters().uncounted == {"GET /repos/{owner}/{repo}/actions/runs": 1}

    jobs = github.rest.get(f"{RUNS}/{job.run_id}/jobs")
    assert github.rest.get(jobs.url, headers={"if-none-match": jobs.headers["etag"]}).status_code == 304
    github.report_step(job.id, 1)
    assert github.rest.get(jobs.url, headers={"if-none-match": jobs.headers["etag"]}).status_code == 200


@pytest.mark.anyio
async def test_runs_are_paged_newest_first_and_stop_at_1000_when_filtered():
    async with (
        serve() as sandbox,
        httpx2.AsyncClient(headers=bearer(sandbox.token), trust_env=False) as client,
    ):
        sandbox.add_repo("acme/app")
        newest_first = [sandbox.queue_job("acme/app").run_id for _ in range(1001)][::-1]
        for query, expected in [("status=queued&", newest_first[800:1000]), ("", newest_first[800:])]:
            ids, url = [], f"{sandbox.api_url}{RUNS}?{query}per_page=500&page=9"
            while url:
                page = await client.get(url)
                ids += [run["id"] for run in page.json()["workflow_runs"]]
                url = page.links.get("next", {}).get("url")
            assert (ids, page.json()["total_count"]) == (expected, 1001)


def test_runs_are_filtered_by_when_they_were_created(github):
    for age_s in (200_000, 100, 0):
        github.queue_run("acme/app", [JobSpec(hold="waiting")], age_s=age_s)
    new, middle, old = (run["created_at"] for run in github.rest.get(RUNS).json()["workflow_runs"])
    for created, expected in {
        f"<={middle}": [middle, old],
        f"<{middle}": [old],
        f">={middle}": [new, middle],
        f">{middle}": [new],
        f"{old}..{middle}": [middle, old],
        f"{middle}..*": [new, middle],
        old[:10]: [old],
    }.items():
        runs = github.rest.get(RUNS, params={"created": created}).json()["workflow_runs"]
        assert [run["created_at"] for run in runs] == expected, created
    assert github.rest.get(RUNS, params={"created": ">yesterday"}).status_code == 422


def test_jobs_are_listed_for_the_latest_attempt_or_for_all(github):
    job = github.queue_job("acme/app")
    github.cancel(job.run_id)
    github.rerun(job.run_id)
    for query, attempts in [("", [2]), ("?filter=all", [1, 2])]:
        jobs = github.rest.get(f"{RUNS}/{job.run_id}/jobs{query}").json()["jobs"]
        assert [each["run_attempt"] for each in jobs] == attempts


def test_a_jit_config_holds_its_settings_as_strings(github):
    runner_id, config = github.jit_config("acme", "one")
    settings = json.loads(base64.b64decode(json.loads(base64.b64decode(config))[".runner"]))
    assert (settings["AgentId"], settings["Ephemeral"]) == (str(runner_id), "True")
    assert github.rest.get(f"{RUNNERS}/{runner_id}").status_code == 404
    assert github.rest.get("/orgs/acme/actions/runners?name=other").json()["runners"] == []
    assert github.rest.post(f"{RUNNERS}/generate-jitconfig", json={"name": "two"}).status_code == 422


def test_an_app_needs_a_jwt_of_its_own_and_its_tokens_see_only_their_installation(github):
    github.add_repo("other/app")
    app = github.add_app(["acme"])

    def as_app(key=app.private_key, life_s=540):
        now = int(time.time())
        return bearer(jwt.encode({"iss": app.client_id, "iat": now - 60, "exp": now + life_s}, key, "RS256"))

    for headers in (as_app(rsa.generate_private_key(65537, 2048)), as_app(life_s=700), as_app(life_s=-1)):
        assert github.rest.get("/app/installations", headers=headers).status_code == 401
    assert github.rest.get("/repos/other/app/installation", headers=as_app()).status_code == 404
    installation = github.rest.get("/repos/acme/app/installation", headers=as_app()).json()
    token = bearer(github.rest.post(installation["access_tokens_url"], headers=as_app()).json()["token"])
    repos = github.rest.get("/installation/repositories", headers=token).json()["repositories"]
    assert [repo["full_name"] for repo in repos] == ["acme/app"]
    assert github.rest.get("/user", headers=token).status_code == 403


def test_limits_are_answered_with_the_headers_that_say_how_long_to_wait(github):
    github.set_limits(points_per_minute=1, status=429)
    assert github.rest.get(RUNS).status_code == 200
    secondary = github.rest.get(RUNS)
    assert (secondary.status_code, 0 < int(secondary.headers["retry-after"]) <= 60) == (429, True)
    github.exhaust_quota(resets_in_s=100)
    primary = github.rest.get(RUNNERS)
    assert (primary.headers["x-ratelimit-remaining"], "retry-after" in primary.headers) == ("0", False)
    assert github.rest.get("/rate_limit").json()["rate"]["reset"] == int(primary.headers["x-ratelimit-reset"])
    assert github.counters().violations == {"points": 1, "primary": 1}


def test_a_fault_strikes_its_endpoint_the_given_number_of_times(github):
    github.inject(f"GET {RUNS}", status=502, times=2)
    statuses = [github.rest.get(path).status_code for path in (RUNNERS, RUNS, RUNS, RUNS)]
    assert statuses == [call.status for call in github.calls()] == [200, 502, 502, 200]


def test_a_fault_can_strike_after_the_request_has_taken_effect(github):
    github.inject("generate-jitconfig", status=500, after=True)
    with pytest.raises(httpx2.HTTPStatusError):
        github.jit_config("acme/app", "one")
    assert [runner.name for runner in github.runners()] == ["one"]


def test_a_hung_request_blocks_no_other_and_counts_as_concurrent(github):
    github.inject(RUNS, hang=True)
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(github.rest.get, RUNS)
        until(github.calls, "the request to arrive")
        assert github.rest.get(RUNNERS).status_code == 200
        github.set_limits(concurrent=1)
        assert (github.rest.get(RUNNERS).status_code, hung.done()) == (403, False)
        github.clear_faults()
        assert hung.result().status_code == 200


def test_a_download_is_listed_with_its_checksum(github, tmp_path):
    (tmp_path / "runner.tar.gz").write_bytes(b"a runner")
    github.offer_download(tmp_path / "runner.tar.gz", "2.336.0")
    listed = github.rest.get(f"{RUNNERS}/downloads").json()[0]
    assert (
        hashlib.sha256(github.rest.get(listed["download_url"]).content).hexdigest()
        == listed["sha256_checksum"]
    )


def test_a_versions_retirement_is_announced(github):
    github.set_quirks(version_retires_at={"2.300.0": datetime(2030, 1, 1, tzinfo=UTC).timestamp()})
    answer = github.rest.get(f"{RUNNERS}/deprecations/2.300.0").json()
    assert answer["runtime_deprecates_at"] == "2030-01-01T00:00:00Z"


def test_the_control_api_does_not_take_a_github_token(github):
    assert github.rest.post(f"{github.url}/_sandbox/queue_job", json={"repo": "acme/app"}).status_code == 401
    assert github.jobs() == []


@pytest.mark.parametrize(
    ("operation", "arguments", "status"),
    [
        ("queue_job", {"repo": "acme/none"}, 404),
        ("queue_job", {"repo": "acme/app", "lables": []}, 422),
        ("queue_job", {"repo": "acme/app", "labels": "gpu"}, 422),
        ("queue_run", {"repo": "acme/app", "jobs": [{"need": ["a"]}]}, 422),
        ("set_quirks", {"webhook_lost": 1}, 422),
        ("set_quirks", {"order": "sideways"}, 422),
        ("add_repo", {"name": "app"}, 422),
    ],
)
def test_the_control_api_refuses_bad_input(github, operation, arguments, status):
    with pytest.raises(Refused) as caught:
        getattr(github, operation)(**arguments)
    assert (caught.value.status, github.jobs()) == (status, [])


def test_as_a_program_it_offers_the_stand_in_runner_and_installs_standing_ones(tmp_path):
    with running_sandbox("acme/app", own_process=True) as github:
        assert github.rest.get("/repos/ACME/App").json()["full_name"] == "acme/app"
        [url, *_] = (each["download_url"] for each in github.rest.get(f"{RUNNERS}/downloads").json())
        with tarfile.open(fileobj=io.BytesIO(github.rest.get(url).content)) as tarball:
            assert "./bin/Runner.Listener" in tarball.getnames()

        runner_id = github.install_standing_runner("acme/app", "old", tmp_path / "old")
        assert json.loads((tmp_path / "old/.runner").read_bytes())["agentId"] == runner_id
        with pytest.raises(Refused):
            github.install_standing_runner("acme/app", "again", tmp_path / "old")
        assert [runner.name for runner in github.runners()] == ["old"]
