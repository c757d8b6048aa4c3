"""A pool with no daemon: the stack's two handlers are all that runs."""

import base64
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from runyard.app.serverless import handlers
from runyard.aws.account import Account
from runyard.aws.journal import TableJournal
from tests.support.aws import REGION
from tests.support.instances import Instances
from tests.support.instances_root import needs_scratch_root
from tests.support.waiting import until
from tests.system.pool_rig import PATIENCE_S, POOL, Burst, deploy

pytestmark = [needs_scratch_root, pytest.mark.timeout(600)]


class Lambdas:
    """What AWS does around the handlers: the function URL, invocations and the schedule."""

    def __init__(self):
        self.sources, self.endings, self.statuses = [], [], []
        self.closing = threading.Event()

    def controller(self, event):
        self.sources.append(event["source"])
        ending = "crashed"
        try:
            context = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
            ending = handlers.controller(event, context)["ended"]
        finally:
            self.endings.append(ending)

    def url(self, environ, start_response):
        request = Request(environ)
        event = {
            "requestContext": {"http": {"method": request.method}},
            "headers": {name.lower(): text for name, text in request.headers},
            "body": base64.b64encode(request.get_data()).decode(),
            "isBase64Encoded": True,
        }
        answer = handlers.webhook(event, None)
        self.statuses.append(answer["statusCode"])
        return Response(answer["body"], answer["statusCode"], answer["headers"])(environ, start_response)

    def keep_schedule(self):
        while not self.closing.wait(60):
            threading.Thread(target=self.controller, args=({"source": "schedule"},), daemon=True).start()

    def are_at_rest(self):
        return len(self.endings) == len(self.sources)


@contextmanager
def running_lambdas(aws, github, public_url):
    account, lambdas = Account("runyard", REGION), Lambdas()
    aws.functions[account.names.controller_function] = lambdas.controller
    server = make_server("127.0.0.1", 0, lambdas.url, threaded=True)
    github.forward_webhooks(public_url, f"http://127.0.0.1:{server.port}/")
    for work in (server.serve_forever, lambdas.keep_schedule):
        threading.Thread(target=work, daemon=True).start()
    try:
        yield lambdas
    finally:
        lambdas.closing.set()
        server.shutdown()
        TableJournal(account).lead("the end", time.time() + 3600, 0)  # so that no stint outlasts a failure


def test_a_burst_wakes_the_pool_through_the_webhook_and_a_reclaim_is_run_again_once(
    aws, new_yard, github, real_runner_dir, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("RUNYARD_STACK", "runyard")
    yard = new_yard(aws={"controller": "lambda"}, pools={"build": POOL})  # for its config: it never starts
    public_url = deploy(yard, capsys, real_runner_dir)["webhook_url"]
    with Instances(tmp_path, aws) as instances, running_lambdas(aws, github, public_url) as lambdas:
        assert aws.instances() == []
        burst = Burst(github, instances)
        instances.nth(0)
        burst.fill(slots=2 * 6)
        assert len(aws.instances()) == 2
        assert {job.conclusion for job in burst.release()} == {"success"}
        burst.reclaim_the_long_job(aws)
        burst.await_zero()

        until(lambdas.are_at_rest, "the controller to rest", PATIENCE_S)
        assert (lambdas.sources[0], {*lambdas.statuses}) == ("wake", {202})
        assert {*lambdas.endings} <= {"rested", "taken", "not-due"}
        assert instances.are_all_off()
        period = yard.report("pool", "status")["period"]
        assert (period["reclaims"], period["jobs_killed"], period["jobs_rerun"]) == (1, 1, 1)
