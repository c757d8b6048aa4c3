"""The sandbox's answers and webhooks, held against GitHub's own descriptions of them."""

import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from jsonschema import Draft202012Validator

from runyard.sandbox.model import JobSpec
from runyard.sandbox.server import REST
from tests.support.waiting import until

# config.sh calls this, but GitHub does not describe it.
UNDESCRIBED = {"GET /repos/{owner}/{repo}/actions/runner-groups"}


def allow_null(schema):
    """OpenAPI 3.0's `nullable`, as JSON Schema."""
    if schema.get("nullable") is True:
        return {"anyOf": [{"type": "null"}, schema]}
    return schema


def faults(description, schema, body):
    validator = Draft202012Validator(schema | {"components": description["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(body)]


def play_every_state(github):
    """Leave jobs finished, skipped, cancelled, re-run, hosted, running, waiting, pending and queued."""
    github.add_repo("solo/site", private=False, org=False)
    github.queue_job("solo/site")
    first = github.queue_run("acme/app", [JobSpec("a"), JobSpec("b"), JobSpec("c", needs=("b",))])
    for name, conclusion in [("one", "success"), ("two", "failure")]:
        job = github.play_runner(github.jit_config("acme/app", name)[0])
        github.report_step(job.id, 1, conclusion)
        github.finish_job(job.id, conclusion)
    github.rerun(first.id, failed_only=True)
    github.report_step(github.play_runner(github.jit_config("acme", "three")[0]).id, 1)
    github.cancel(github.queue_job("acme/app").run_id)
    github.refuse_job(github.queue_job("acme/app").id, "Your account is locked.")
    github.queue_run("acme/app", [JobSpec(hosted=True)], event="pull_request", branch="fix", fork="octo")
    github.queue_job("acme/app", labels=["doomed"])
    lost = github.play_runner(github.jit_config("acme/app", "four", ["doomed"])[0])
    github.report_step(lost.id, 1)
    github.lose_runner(lost.runner_id)
    github.fail_lost_jobs()
    github.set_quirks(queued_job_runner_is_zero=True, early_queued_says_waiting=True)
    github.queue_job("acme/app", hold="waiting")
    github.queue_job("acme/app", hold="pending")
    github.queue_job("acme/app")


def requests(github):
    """Every endpoint, for as many different subjects as there are."""
    app = github.add_app(["acme", "solo"], webhook_url=f"{github.url}/nowhere")
    claims = {"iss": str(app.id), "iat": int(time.time()) - 60, "exp": int(time.time()) + 500}
    as_app = jwt.encode(claims, app.private_key, "RS256")
    for path in ("/app", "/repos/acme/app", "/orgs/acme", "/users/solo"):
        yield "GET", f"{path}/installation{'s' * (path == '/app')}", as_app, None
    issued = yield "POST", f"/app/installations/{app.installations['acme']}/access_tokens", as_app, None
    yield "GET", "/installation/repositories", issued["token"], None

    paths = ["/user", "/rate_limit", "/user/repos", "/orgs/acme/repos", "/users/solo", "/users/solo/repos"]
    paths += ["/repos/acme/app", "/repos/acme/app/actions/runs", "/repos/acme/none"]
    paths += ["/orgs/acme/actions/runner-groups"]
    for job in github.jobs():
        base = f"/repos/{job.repo}/actions"
        paths += [f"{base}/jobs/{job.id}", f"{base}/runs/{job.run_id}", f"{base}/runs/{job.run_id}/jobs"]
        paths += [f"/repos/{job.repo}/check-runs/{job.id}/annotations"]
    for path in dict.fromkeys(paths):
        yield "GET", path, github.token, None

    for base in ("/repos/acme/app/actions/runners", "/orgs/acme/actions/runners"):
        wanted = {"name": "new", "runner_group_id": 1, "labels": ["self-hosted", "gpu"]}
        runner = (yield "POST", f"{base}/generate-jitconfig", github.token, wanted)["runner"]
        yield "POST", f"{base}/generate-jitconfig", github.token, wanted
        for tail in ("", f"/{runner['id']}", "/downloads", "/deprecations/2.336.0"):
            yield "GET", base + tail, github.token, None
        for kind in ("registration", "remove"):
            yield "POST", f"{base}/{kind}-token", github.token, None
        yield "DELETE", f"{base}/{runner['id']}", github.token, None

    base = f"/repos/acme/app/actions/runs/{github.jobs()[-1].run_id}"
    run = yield "GET", base, github.token, None
    yield "GET", f"/repos/acme/app/actions/workflows/{run['workflow_id']}/runs", github.token, None
    for tail in ("cancel", "cancel", "rerun-failed-jobs"):
        yield "POST", f"{base}/{tail}", github.token, None
    yield "GET", f"{base}/attempts/2/jobs", github.token, None

    for base in ("/repos/acme/app/hooks", "/orgs/acme/hooks"):
        wanted = {"name": "web", "config": {"url": f"{github.url}/nowhere", "secret": "s"}}
        hook = yield "POST", base, github.token, wanted
        until(lambda: github.deliveries()[-1].status, "the ping")
        yield "PATCH", f"{base}/{hook['id']}", github.token, wanted
        yield "GET", base, github.token, None
        yield "GET", f"{base}/{hook['id']}/deliveries", github.token, None
        yield "DELETE", f"{base}/{hook['id']}", github.token, None
    for path in ("/app", "/app/hook/config", "/app/hook/deliveries"):
        yield "GET", path, as_app, None
    yield "PATCH", "/app/hook/config", as_app, {"secret": "s"}

    github.put_files("acme/app", {"docs/a.md": "text", "docs/more/b.md": ""})
    yield "GET", "/repos/acme/app/contents/docs", github.token, None
    file = yield "GET", "/repos/acme/app/contents/docs/a.md", github.token, None
    yield "GET", f"/repos/acme/app/git/blobs/{file['sha']}", github.token, None

    manifest = json.dumps({"name": "made", "url": github.url, "redirect_url": github.url})
    back = github.rest.post(f"{github.url}/settings/apps/new", data={"manifest": manifest}).next_request
    for _ in range(2):
        yield "POST", f"/app-manifests/{back.url.params['code']}/conversions", github.token, None


def test_every_rest_answer_fits_githubs_description(github, octokit_dir, tmp_path):
    text = (octokit_dir / "openapi/generated/api.github.com.json").read_bytes()
    description = json.loads(text, object_hook=allow_null)
    # As published it asks for a user that is also an enterprise, which no account is.
    description["components"]["schemas"]["installation"]["properties"]["account"] = {
        "$ref": "#/components/schemas/simple-user"
    }
    (tmp_path / "runner.tar.gz").touch()
    github.offer_download(tmp_path / "runner.tar.gz", "2.336.0")
    play_every_state(github)

    script, body, checked = requests(github), None, set()
    while True:
        try:
            method, path, token, content = script.send(body)
        except StopIteration:
            break
        answer = github.rest.request(method, path, json=content, headers={"authorization": f"Bearer {token}"})
        endpoint, body = github.calls()[-1].endpoint, answer.json() if answer.content else None
        operation = description["paths"][endpoint.partition(" ")[2]][method.lower()]
        described = operation["responses"][str(answer.status_code)]
        if "$ref" in described:
            described = description["components"]["responses"][described["$ref"].rpartition("/")[2]]
        assert ("content" in described) == (body is not None), endpoint
        if body is not None:
            assert faults(description, described["content"]["application/json"]["schema"], body) == [], path
        if answer.is_success:
            checked.add(endpoint)
    assert checked == REST.keys() - UNDESCRIBED


@pytest.fixture
def receiver():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_every_webhook_is_signed_and_fits_githubs_description(github, octokit_dir, receiver):
    description = json.loads((octokit_dir / "openapi-webhooks/generated/api.github.com.json").read_bytes())
    github.set_webhook(f"http://127.0.0.1:{receiver.server_port}/webhook", "a secret")
    play_every_state(github)
    last = github.jobs()[-1].id
    until(
        lambda: any(each.subject_id == last and each.status for each in github.deliveries()), "the last one"
    )

    kinds = set()
    for headers, content in receiver.received:
        assert (
            headers["x-hub-signature-256"] == "sha256=" + hmac.new(b"a secret", content, "sha256").hexdigest()
        )
        body = json.loads(content)
        kind = f"{headers['x-github-event']}-{body.get('action', '')}".replace("_", "-").rstrip("-")
        assert faults(description, {"$ref": f"#/components/schemas/webhook-{kind}"}, body) == [], kind
        kinds.add(kind)
    assert kinds == {
        "ping",
        *(f"workflow-job-{action}" for action in ("queued", "waiting", "in-progress", "completed")),
        *(f"workflow-run-{action}" for action in ("requested", "in-progress", "completed")),
    }
