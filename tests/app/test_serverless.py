import asyncio
import base64
import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest
import tomlkit

from runyard.app.alerts import raising
from runyard.app.alerts.post import Delivery
from runyard.app.serverless import handlers, published, stint
from runyard.app.serverless.access import open_stack
from runyard.app.serverless.roster import read_roster, write_roster
from runyard.aws.deployment import load_deployment, save_deployment
from runyard.aws.journal import TableJournal
from runyard.aws.lease import lease_holder
from runyard.aws.letters import EVENT, Reclaim
from runyard.aws.queues import Queue
from runyard.aws.stack.secrets import ALERTS, GITHUB, WEBHOOK, set_secret
from runyard.aws.table import Table
from runyard.cli import history, pools
from runyard.cli.commands import status, why
from runyard.cli.terminal import Failure
from runyard.config.load import load_settings
from runyard.core.history import Decision
from runyard.core.hosts import Cache
from runyard.core.outcomes import Leg, OutcomeBatch, SpecOutcome, SpecStatus
from runyard.core.reasons import Reason
from runyard.store import tables
from runyard.web.alerts import Alerts
from runyard.web.reads import Why
from tests.support.controller_aws import Correspondent, delivery
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until

SECRET = "hush"


def invoke(source="schedule", time_left_s=120):
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: time_left_s * 1000)
    return handlers.controller({"source": source}, context)["ended"]


def redeploy(stack, **tables):
    deployment = load_deployment(stack.account)
    config = tomlkit.dumps(tomlkit.parse(deployment.config).unwrap() | tables)
    save_deployment(stack.account, replace(deployment, config=config))


def from_here(stack, read):
    async def caught_up():
        async with open_stack(load_settings(stack.config)) as access:
            await access.catch_up()
            return await read(access)

    return asyncio.run(caught_up())


@pytest.fixture
def stack(aws, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNYARD_STACK", "runyard")
    monkeypatch.setattr(stint, "WATCH_EVERY_S", 0.5)
    with running_sandbox("acme/app") as github, ThreadPoolExecutor() as lambdas:
        document = {
            "github": {"url": github.url, "repos": ["acme/app"]},
            "aws": {"controller": "lambda"},
            "pools": {"big": {"warm": False, "max": 1}},
        }
        account = aws.bare_stack("big", serverless=True, config=tomlkit.dumps(document))
        set_secret(account, GITHUB, github.token)
        set_secret(account, WEBHOOK, SECRET)
        (config := tmp_path / "config.toml").write_text(tomlkit.dumps(document | {"state_dir": "state"}))
        events = Queue(account, account.names.events_queue)
        yield SimpleNamespace(
            account=account,
            table=Table(account),
            events=events,
            github=github,
            config=config,
            lambdas=lambdas,
        )
        TableJournal(account).lead("the end", time.time() + 3600, 0)  # so that no stint outlasts a failure


def test_the_webhook_stores_only_what_is_signed_and_could_matter(aws, stack):
    def answer(request):
        return handlers.webhook(request, None)["statusCode"], len(stack.events.take(0, hidden_for_s=0))

    def job(*labels):
        return delivery("workflow_job", {"workflow_job": {"labels": labels, "name": "é\uffff"}}, SECRET)

    woken, ours = [], job("Self-Hosted", "BIG")
    aws.functions["runyard-controller"] = woken.append
    for headers in ({}, {"x-hub-signature-256": "sha256=é"}, job("other")["headers"]):
        assert answer(ours | {"headers": headers}) == (401, 0)
    assert answer({}) == (401, 0)
    run_ended = delivery("workflow_run", {"workflow_run": {"status": "completed"}}, SECRET)
    for request in (job("ubuntu-latest"), job(), delivery("ping", {}, SECRET), run_ended):
        assert answer(request) == (202, 0)
    assert answer(delivery("workflow_job", "x" * 300_000, SECRET)) == (413, 0)

    encoded = base64.b64encode(ours["body"].encode()).decode()
    assert answer(ours | {"body": encoded, "isBase64Encoded": True}) == (202, 1)
    assert EVENT.validate_json(stack.events.take(0, 0)[0].body).body == ours["body"]
    until(lambda: woken, "the controller to be woken")
    TableJournal(stack.account).lead("a stint", time.time(), time.time() + 60)
    assert [answer(ours), answer(run_ended)] == [(202, 2), (202, 3)]
    assert len(woken) == 1


def test_at_rest_it_sweeps_when_due_spends_no_quota_and_leaves_no_event_behind(stack, monkeypatch, capsys):
    def look():
        status(config=stack.config, json=True)
        return json.loads(capsys.readouterr().out)

    assert look()["verdict"]["health"] == "unknown"
    stack.github.queue_job("acme/app", labels=["ubuntu-latest"])
    assert [invoke(), invoke()] == ["rested", "not-due"]
    assert look()["problems"] == []

    late, renew = [Reclaim("i-0123456789abcdef0")], TableJournal.renew

    def store_an_event_as_it_ends(journal, epoch, held_until):
        if late and not held_until:
            stack.events.send(EVENT.dump_json(late.pop()).decode())
        renew(journal, epoch, held_until)

    monkeypatch.setattr(TableJournal, "renew", store_an_event_as_it_ends)
    write_roster(stack.table, replace(read_roster(stack.table), due_at=0))
    before = len(stack.github.calls())
    assert invoke() == "rested"
    assert {call.status for call in stack.github.calls()[before:]} == {304}
    assert (late, stack.events.has_any(0)) == ([], False)

    published.write_snapshot(stack.table, replace(published.read_snapshot(stack.table), stale_at=0))
    assert look()["verdict"]["health"] == "unknown"
    why(config=stack.config, json=True)
    answer = json.loads(capsys.readouterr().out)
    assert answer["jobs"][0]["why"]["reason"] == Reason.CLOUD_ERROR
    assert answer.keys() == {each.name for each in fields(Why)}  # as the API would give it
    status(config=stack.config)
    assert not (stack.config.parent / "state").exists()  # neither has waited for a store


def test_a_lost_webhook_is_served_through_a_relief_and_seen_from_the_cli(aws, stack, capsys):
    def run(command, *arguments, as_json=True, **options):
        capsys.readouterr()
        command(*arguments, config=stack.config, json=as_json, **options)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    aws.functions["runyard-controller"] = lambda event: invoke(event["source"])
    job = stack.github.queue_job("acme/app", labels=["big"], key="build \x1b[2J")
    first = stack.lambdas.submit(invoke)
    instance = Correspondent(stack.account, *until(aws.living, "a launch"))
    epoch, _ = until(instance.orders, "its orders").desired.version
    logged = [json.loads(line) for line in capsys.readouterr().err.splitlines() if line.startswith("{")]
    assert [each["reason"] for each in logged if each["event"] == "launch"] == [Reason.JOB_QUEUED]
    assert invoke("wake") == "taken"
    until(lambda: published.read_snapshot(stack.table), "the state")
    assert run(why, "build")["jobs"][0]["why"]["reason"] == Reason.INSTANCE_BOOTING
    shown = run(status, as_json=False)
    assert (instance.id in shown, "\x1b" in shown) == (True, False)

    second = stack.lambdas.submit(invoke, time_left_s=200)
    assert first.result(30) == "relieved"
    until(lambda: instance.orders().desired.version[0] > epoch, "the next stint's orders")
    assert invoke() == "taken"
    stack.github.cancel(job.run_id)
    until(lambda: not published.read_snapshot(stack.table).jobs, "the job's end")
    with pytest.raises(Failure):
        run(pools.retire, "i-0123456789abcdef0")
    assert run(pools.sleep, force=True)["ok"]
    assert second.result(60) == "rested"
    assert (len(aws.instances()), aws.living(), instance.orders()) == (1, [], None)

    lost = Decision(time.time(), "no-rerun", Reason.SUPERSEDED, f"ry-{instance.id}-1", "", "acme/app", job.id)
    published.TableHistory(stack.table, 1).append([lost])
    for pool in ("", "BIG"):  # the history is copied once
        period = run(pools.status, since="1h", pool=pool)["period"]
        assert (period["launches"], period["jobs_killed"], period["spent_usd"] > 0) == (1, 1, True)
    assert "[superseded]" in run(pools.status, as_json=False)
    for file in (stack.config.parent / "state").glob("runyard.db*"):
        file.unlink()
    assert [each["id"] for each in run(history.jobs)] == [job.id]
    assert lease_holder(stack.account) is None


def test_alerts_open_are_sent_and_close_once_though_it_rests_between_sweeps(stack, monkeypatch):
    async def post(letters):
        sent.extend((each.url, message.is_good_news) for each, message in letters.items())
        return [Delivery(each.line, "JSON", failures.pop() if failures else "") for each in letters]

    def sweep():
        assert invoke("wake") == "rested"
        shown = from_here(stack, lambda access: Alerts(access).alerts())
        return [sorted(alert.kind for alert in some) for some in (shown.open, shown.recent)]

    url, sent, failures = "json://127.0.0.1:1/", [], ["it refused"]
    monkeypatch.setattr(raising, "post", post)
    monkeypatch.setattr(raising, "RETRY_S", (0, 0))
    set_secret(stack.account, ALERTS, url)
    limits = {"queue_stuck_s": 0, "clear_after_s": 0}
    redeploy(stack, pools={"big": {"monthly_budget_usd": 0}}, alerts=limits)
    job, both = stack.github.queue_job("acme/app", labels=["big"]), ["pool-budget-reached", "queue-stuck"]
    assert [sweep(), sweep()] == [[both, []]] * 2
    assert sent == [(url, False)] * 2

    stack.github.cancel(job.run_id)
    redeploy(stack, pools={"big": {}})
    assert sweep() == [[], both]
    assert sent[2:] == [(url, True)]


def test_an_instance_and_its_outcomes_outlast_a_redeploy_and_a_stint_out_of_time(aws, stack, monkeypatch):
    async def count_outcomes(access):
        with access.database.reading() as connection:
            return len(connection.execute(tables.test_outcomes.select()).all())

    monkeypatch.setattr(stint, "LOOK_FOR_DEPLOY_EVERY_S", 0.2)
    redeploy(stack, pools={"big": {"warm": False, "min": 1}})
    first = stack.lambdas.submit(invoke, time_left_s=900)
    instance = Correspondent(stack.account, *until(aws.living, "a launch"))
    leg = Leg("acme/app", "abc", 1, 1, time.time(), "e2e", "runner", "chromium")
    spec = SpecOutcome("id", time.time(), "chromium", "a.spec.ts", "opens", 1, SpecStatus.PASSED, 5)
    instance.report(outcomes=(OutcomeBatch("batch", ((leg, (spec,)),)),), caches=(Cache("docker", 2),))
    until(lambda: (orders := instance.orders().desired.standing) and orders.stored, "the batch's receipt")
    assert from_here(stack, count_outcomes) == 1

    redeploy(stack, pools={"big": {"warm": False, "min": 1, "slots": 3}})
    until(lambda: not read_roster(stack.table).ends_at, "it to ask for relief")
    second = stack.lambdas.submit(invoke, time_left_s=30)
    assert first.result(30) == "relieved"
    until(lambda: instance.orders().spec.slots == 3, "the new config")
    monkeypatch.setattr(stint, "time", SimpleNamespace(time=lambda: time.time() + 15))
    assert second.result(30) == "out-of-time"
    assert (aws.living(), lease_holder(stack.account)) == ([instance.id], None)
    assert read_roster(stack.table).due_at < time.time()

    snapshot = published.read_snapshot(stack.table)
    [host], noise = snapshot.state.hosts, random.Random(0)
    hosts = [replace(host, runner_version=noise.randbytes(2000).hex()) for _ in range(250)]
    published.write_snapshot(stack.table, replace(snapshot, state=replace(snapshot.state, hosts=hosts)))
    assert 0 < len(published.read_snapshot(stack.table).state.hosts) < len(hosts)


def test_the_lambdas_and_status_import_no_server_and_no_store():
    script = """
import sys, runyard.app.serverless.handlers
assert not {"httpx2", "pydantic", "structlog", "runyard.core.step"} & sys.modules.keys()
import runyard.app.serverless.duty, runyard.cli.stack
assert not {"fastapi", "sqlalchemy", "alembic", "uvloop", "psutil", "apprise"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
