"""Our reading of GitHub's JSON, held against GitHub's own descriptions of it."""

import json

import pytest

from runyard.core.calls import ListJobs, ListPackages, ListRepos, ListRunners, ListRuns
from runyard.core.facts import CallFailed
from runyard.github import apps, endings, hooks, payloads, workflow_files
from runyard.github.webhooks import parse
from tests.github.calls import REPO, answer, register
from tests.github.scripted import reply

ACTIONS = "/repos/{owner}/{repo}/actions"
ANSWERS = {
    f"get {ACTIONS}/runs": payloads.RunsPage,
    f"get {ACTIONS}/runs/{{run_id}}/jobs": payloads.JobsPage,
    f"get {ACTIONS}/runs/{{run_id}}": endings.SourcedRun,
    f"get {ACTIONS}/runs/{{run_id}}/attempts/{{attempt_number}}/jobs": endings.SteppedJobsPage,
    f"get {ACTIONS}/workflows/{{workflow_id}}/runs": endings.SourcedRunsPage,
    "get /repos/{owner}/{repo}/hooks": hooks.Hooks,
    "get /repos/{owner}/{repo}/hooks/{hook_id}/deliveries": hooks.Deliveries,
    "get /orgs/{org}/hooks": hooks.Hooks,
    "get /repos/{owner}/{repo}": payloads.Visibility,
    "get /orgs/{org}/repos": payloads.ReposPage,
    "get /user/repos": payloads.OwnReposPage,
    "get /installation/repositories": payloads.InstallationReposPage,
    "get /orgs/{org}/installation": payloads.Identified,
    "get /users/{username}/installation": payloads.Identified,
    "post /app/installations/{installation_id}/access_tokens": payloads.IssuedToken,
    **{
        f"{method} {scope}/runners{path}": model
        for scope in (ACTIONS, "/orgs/{org}/actions")
        for method, path, model in [
            ("get", "", payloads.RunnersPage),
            ("get", "/downloads", payloads.Downloads),
            ("post", "/generate-jitconfig", payloads.JitRunner),
            ("post", "/registration-token", payloads.IssuedToken),
            ("post", "/remove-token", payloads.IssuedToken),
        ]
    },
}


class Description:
    def __init__(self, document):
        self.document = document

    def resolve(self, node):
        while "$ref" in node:
            keys, node = node["$ref"].split("/")[1:], self.document
            for key in keys:
                node = node[key]
        return node

    def operation(self, endpoint):
        method, path = endpoint.split()
        return self.document["paths"][path][method]

    def content(self, endpoint):
        responses = self.operation(endpoint)["responses"]
        return self.resolve(responses.get("200") or responses["201"])["content"]["application/json"]

    def examples(self, endpoint):
        return [self.resolve(each)["value"] for each in self.content(endpoint)["examples"].values()]

    def barest(self, schema):
        """The least that the schema promises: no optional field, and null wherever it may be."""
        schema = self.resolve(schema)
        if parts := schema.get("allOf"):  # later parts only narrow the first
            return self.barest(parts[0])
        kind = schema.get("type")
        if schema.get("nullable") or (isinstance(kind, list) and "null" in kind):
            return None
        if kind == "object":
            fields = schema.get("properties", {})
            return {name: self.barest(fields[name]) for name in schema.get("required", ()) if name in fields}
        if kind == "array":
            return [self.barest(schema["items"])]
        # The string has the form of a time. `full_name` aside, we ask no other form of any.
        return {"integer": 1, "number": 1, "boolean": True, "string": "2026-01-01T00:00:00Z"}.get(kind)


@pytest.fixture(scope="module", params=["api.github.com", "ghes-3.17"])
def rest(request, octokit_dir):
    return Description(json.loads((octokit_dir / f"openapi/generated/{request.param}.json").read_bytes()))


def named(value):
    return json.dumps(value).replace('"full_name": "', '"full_name": "acme/').encode()


@pytest.mark.parametrize(("endpoint", "model"), ANSWERS.items(), ids=ANSWERS)
def test_the_barest_answer_that_github_may_give_is_understood(rest, endpoint, model):
    assert payloads.decode(model, named(rest.barest(rest.content(endpoint)["schema"])))


@pytest.mark.parametrize(("endpoint", "model"), ANSWERS.items(), ids=ANSWERS)
def test_githubs_examples_are_understood(rest, endpoint, model):
    for example in rest.examples(endpoint):
        if issubclass(
            model, payloads.JobsPage | endings.SteppedJobsPage
        ):  # the example is older than this required field
            example = {"jobs": [{"created_at": job["started_at"]} | job for job in example["jobs"]]}
        assert payloads.decode(model, json.dumps(example).encode())


def test_githubs_examples_of_apps_and_files_are_understood(rest):
    """Their barest answers are not tried: the schemas leave the form of addresses and hashes open."""
    for endpoint, model in {
        "get /app": apps.App,
        "post /app-manifests/{code}/conversions": apps.NewApp,
        "get /app/hook/config": hooks.Config,
        "get /repos/{owner}/{repo}/git/blobs/{file_sha}": workflow_files.Blob,
    }.items():
        for example in rest.examples(endpoint):
            assert payloads.decode(model, json.dumps(example).encode())


def test_a_new_app_asks_only_for_permissions_that_exist(rest):
    known = rest.document["components"]["schemas"]["app-permissions"]["properties"]
    for name, (level, _) in apps.least_permissions(repos=True, orgs=True).items():
        assert level in known[name]["enum"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("call", "endpoint"),
    [
        (ListRuns(REPO), f"get {ACTIONS}/runs"),
        (ListRuns(REPO, "queued", 0), f"get {ACTIONS}/runs"),
        (ListJobs(REPO, 1), f"get {ACTIONS}/runs/{{run_id}}/jobs"),
        (ListRunners(REPO), f"get {ACTIONS}/runners"),
        (ListPackages(REPO), f"get {ACTIONS}/runners/downloads"),
        (ListRepos("acme"), "get /orgs/{org}/repos"),
        (register(), f"post {ACTIONS}/runners/generate-jitconfig"),
    ],
)
async def test_calls_use_only_described_paths_and_parameters(rest, scripted, call, endpoint):
    body = rest.barest(rest.content(endpoint)["schema"])
    github, server = await scripted(reply(200, [] if isinstance(body, list) else body))
    assert not isinstance(await answer(github, call), CallFailed)
    [request] = server.requests
    path, _, query = request.path.removeprefix("/api/v3").partition("?")
    assert f"{request.method.lower()} {path}" == endpoint.format(
        owner="acme", repo="app", org="acme", run_id=1
    )
    described = {rest.resolve(each)["name"] for each in rest.operation(endpoint)["parameters"]}
    assert {pair.partition("=")[0] for pair in query.split("&") if pair} <= described


@pytest.mark.parametrize("product", ["api.github.com", "ghes-3.17"])
def test_the_barest_deliveries_that_github_may_send_are_understood(octokit_dir, product):
    hooks = Description(json.loads((octokit_dir / f"openapi-webhooks/generated/{product}.json").read_bytes()))
    schemas = hooks.document["components"]["schemas"]
    for event, actions in {
        "job": ["queued", "waiting", "in-progress", "completed"],
        "run": ["requested", "in-progress", "completed"],
    }.items():
        for action in actions:
            body = named(hooks.barest(schemas[f"webhook-workflow-{event}-{action}"]))
            assert parse(f"workflow_{event}", body, "application/json"), action
