"""Each policy against the calls that the real code makes on a deployed stack, both ways."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

from anyio.from_thread import start_blocking_portal

from runyard.app.daemon import run_daemon
from runyard.app.pools import tie
from runyard.app.pools.logs import find_boot_log
from runyard.app.serverless import duty, handlers, stint
from runyard.aws.account import Account
from runyard.aws.deployment import load_deployment, save_deployment
from runyard.aws.letters import EVENT, Reclaim, Report
from runyard.aws.names import STACK_TAG
from runyard.aws.post import Post
from runyard.aws.queues import Queue
from runyard.config.load import load_settings
from runyard.core.hosts import HostReport
from tests.aws.stack.iam import Ask, Policy, arn, asks_of, role_arn
from tests.aws.stack.rig import delivery
from tests.support.waiting import until

# AWS's own software makes these calls: Lambda's runtime, and the agent of Session Manager.
LOGGING = {"logs:CreateLogStream", "logs:PutLogEvents"}
SESSIONS = {
    "ssm:UpdateInstanceInformation",
    *(f"ssmmessages:{verb}{kind}Channel" for verb in ("Create", "Open") for kind in ("Control", "Data")),
}
CONFIG = """
[pools.build]
min = 1
boot_deadline_s = 2
setup_script = "setup.sh"
[host]
in_process = false
"""


class Stack:
    def __init__(self, rig, aws, monkeypatch, controller):
        rig.write(CONFIG)
        rig.config.write_text(f'state_dir = "state"\nlisten = "127.0.0.1:0"\n{rig.config.read_text()}')
        assert rig.run("deploy", "--yes", "--controller", controller).code == 0
        self.rig, self.aws, self.template = rig, aws, rig.run("template").json
        self.settings = load_settings(rig.config)
        monkeypatch.setenv("RUNYARD_STACK", "runyard")
        aws.functions["runyard-controller"] = lambda event: None

    def asks(self, work):
        """Of all that `work` does through AWS. What this thread does meanwhile is the world's doing."""
        self.rig.tap.calls.clear()
        with self.rig.tap.ignoring_this_thread(), ThreadPoolExecutor(1) as aside:
            work(aside)
        tags = {each.id: {t["key"]: t["value"] for t in each.get_tags()} for each in self.aws.instances()}
        return [ask for call in self.rig.tap.calls for ask in asks_of(call, self.template, tags)]

    def lose_an_instance_and_fail_a_boot(self):
        rig, aws, made = self.rig, self.aws, self.rig.tap.made
        rig.tap.answers["GetConsoleOutput"] = lambda *_: {"Output": "it hung"}
        until(lambda: made("PutObject") and made("DeleteItem"), "a boot to fail")
        [second] = until(aws.living, "another instance")
        Queue(rig.account, "runyard-events").send(EVENT.dump_json(Reclaim(second)).decode())
        until(lambda: made("PutMetricData") and made("DeleteMessageBatch"), "the reclaim to be counted")

    def check(self, logical_id, asks, unused=frozenset(), user_id=""):
        policy = Policy(self.template, logical_id, user_id)
        assert policy.denied(asks) == []
        assert policy.unused(asks) == unused
        return policy

    def check_webhook(self):
        event = delivery(self.rig.secrets()["webhook"])
        asks = self.asks(lambda aside: aside.submit(handlers.webhook, event, None).result())
        policy = self.check("WebhookRole", asks, LOGGING)
        assert_denies(policy, secret("github"), orders("AROA:i-1"))


def secret(name, action="ssm:GetParameter"):
    return Ask(action, arn("ssm", f"parameter/runyard/runyard/{name}"))


def orders(partition, action="dynamodb:GetItem"):
    return Ask(action, arn("dynamodb", "table/runyard"), {"dynamodb:LeadingKeys": [partition]})


def assert_denies(policy, *asks):
    assert policy.denied(asks) == [*asks]


def assert_keeps_to_its_stack(policy):
    instance, theirs = arn("ec2", "instance/i-1"), {f"aws:ResourceTag/{STACK_TAG}": "other"}
    assert_denies(
        policy,
        Ask("ec2:TerminateInstances", instance),
        Ask("ec2:TerminateInstances", instance, theirs),
        Ask("ec2:CreateTags", instance),
        Ask("ec2:RunInstances", instance),
        Ask("ec2:CreateFleet", arn("ec2", "launch-template/lt-2"), theirs),
        Ask("iam:PassRole", role_arn("WebhookRole"), {"iam:PassedToService": "ec2.amazonaws.com"}),
        Ask("s3:PutObject", "arn:aws:s3:::runyard-123456789012-us-east-1/instance/bundle"),
        secret("webhook"),
    )


def test_the_roles_of_a_stack_with_a_lambda(rig, aws, monkeypatch):
    stack = Stack(rig, aws, monkeypatch, "lambda")
    stack.check_webhook()
    monkeypatch.setattr(stint, "LOOK_FOR_DEPLOY_EVERY_S", 0.5)
    monkeypatch.setattr(duty, "start_log", lambda as_json: None)  # it would outlast the test
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 100_000)

    def control(aside):
        ended = aside.submit(handlers.controller, {"source": "schedule"}, context)
        try:
            stack.lose_an_instance_and_fail_a_boot()
        finally:
            save_deployment(rig.account, replace(load_deployment(rig.account), serverless=False))
            ended.result()

    policy = stack.check("ControllerRole", stack.asks(control), LOGGING)
    assert_keeps_to_its_stack(policy)
    assert policy.denied([secret("alerts")]) == []
    stream = arn("logs", "log-group:/aws/lambda/runyard-controller:log-stream:1")
    assert policy.denied([Ask(action, stream) for action in LOGGING]) == []


def test_the_roles_of_a_stack_with_a_local_controller_and_of_its_instances(rig, aws, monkeypatch):
    stack = Stack(rig, aws, monkeypatch, "local")
    stack.check_webhook()
    monkeypatch.setattr(tie, "LONG_POLL_S", 1)

    def control(aside):
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(run_daemon(stack.settings)):
            stack.lose_an_instance_and_fail_a_boot()
        aside.submit(find_boot_log, stack.settings.aws, "").result()

    policy = stack.check("ControllerPolicy", stack.asks(control))
    assert_keeps_to_its_stack(policy)

    role_id, bucket = load_deployment(rig.account).instance_role_id, f"arn:aws:s3:::{rig.account.bucket}"
    me = f"{role_id}:i-0123456789abcdef0"
    rig.tap.answers["GetCallerIdentity"] = lambda _, real: real() | {"UserId": me}

    def serve():
        post = Post(Account("runyard", None))
        post.orders()
        post.send(Report(HostReport(stack.settings.policy.pools[0].host_spec("i-0"), (0, 0)), 0, 0))

    script = base64.b64decode(rig.launch_template()["UserData"]).decode()
    fetches = [
        Ask("s3:GetObject", f"{bucket}/{key}") for key in re.findall(r"(?m)^\w+_KEY='?([^'\n]+)", script)
    ]
    assert len(fetches) == 2
    asks = stack.asks(lambda aside: aside.submit(serve).result())
    policy = stack.check("InstanceRole", asks + fetches, SESSIONS, me)
    assert_denies(
        policy,
        *map(orders, (f"{role_id}:i-0fedcba9876543210", "stack", "journal")),
        *(orders(me, f"dynamodb:{action}") for action in ("PutItem", "Scan")),
        *(
            secret(name, f"ssm:GetParameter{s}")
            for name in ("github", "webhook", "alerts")
            for s in ("", "s")
        ),
        Ask("sqs:SendMessage", arn("sqs", "runyard-events")),
        Ask("sqs:ReceiveMessage", arn("sqs", "runyard-reports")),
        Ask("s3:GetObject", f"{bucket}/boot-logs/i-1.txt"),
    )
