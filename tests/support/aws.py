"""AWS on loopback: moto's server, behind a front that puts right what moto does unlike AWS.

- Each instance has keys of its own (`keys_of`). STS and SQS name it `ROLE_ID:i-...`, and it may only
  read the bucket and its own orders, and send a report.
- Requests take effect one at a time, so DynamoDB's conditions are atomic.
- CreateFleet honours ClientToken.
- GetConsoleOutput gives the file in `consoles`, and nothing for any other instance.
- Invoke runs the handler in `functions`, on a thread of its own if it is asynchronous.
"""

import base64
import io
import json
import logging
import re
import select
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from botocore.loaders import create_loader
from moto.backends import get_backend
from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from runyard.aws.account import Account
from runyard.aws.deployment import Deployment, save_deployment
from runyard.aws.names import ITEM, PARTITION

REGION = "us-east-1"
ROLE_ID = "AROAINSTANCEROLE00001"
_SIGNER = re.compile(r"Credential=(?:ASIA(i-\w+)|[^/]*)/\d+/[^/]+/([^/]+)/")
_INVOKE = re.compile(r"/functions/(?:.*:function:)?([^/:]+)/invocations$")
_one_loader = cache(create_loader)  # else each session reads and parses the services' descriptions anew


def keys_of(instance_id):
    """As the variables that boto3 reads."""
    return {"AWS_ACCESS_KEY_ID": f"ASIA{instance_id}", "AWS_SECRET_ACCESS_KEY": "dummy"}


def stock_image():
    """DescribeImages would take seconds."""
    return next(iter(_backend("ec2").amis))


def make_table(account):
    account.client("dynamodb").create_table(
        TableName=account.names.table,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[
            {"AttributeName": PARTITION, "KeyType": "HASH"},
            {"AttributeName": ITEM, "KeyType": "RANGE"},
        ],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in (PARTITION, ITEM)],
    )


@dataclass
class Call:
    instance_id: str | None  # of the caller
    service: str
    action: str
    fields: dict
    request: Request

    @classmethod
    def of(cls, request):
        request.get_data()  # cached, so that reading the form does not use it up
        signer = _SIGNER.search(request.headers.get("Authorization", ""))
        instance_id, service = signer.groups() if signer else (None, "")
        if target := request.headers.get("X-Amz-Target"):
            return cls(
                instance_id, service, target.partition(".")[2], json.loads(request.get_data()), request
            )
        fields = request.form.to_dict() if service in ("ec2", "sts") else {}
        return cls(instance_id, service, fields.get("Action", request.method), fields, request)


class Aws:
    def __init__(self):
        self.consoles = {}  # a path, by instance id
        self.functions = {}  # by name; each takes an event
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._front, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self._turn = threading.Condition()
        self._fleets = {}
        self._closed = False

    def instances(self):
        """moto's own records, the terminated included, in the order of their launch."""
        with self._turn:
            return _backend("ec2").all_instances()

    def living(self):
        """The ids."""
        return [each.id for each in self.instances() if each.state == "running"]

    def baked_from(self, instance):
        """The id of the instance that its image was made of, if any."""
        return getattr(_backend("ec2").amis.get(instance.image_id), "instance_id", None)

    def power_off(self, instance_id):
        """From within."""
        with self._turn:
            instance = _backend("ec2").get_instance(instance_id)
            if instance.state == "running":
                _end(instance, "Client.InstanceInitiatedShutdown", _on_shutdown(instance) == "stop")

    def reclaim(self, instance_id):
        with self._turn:
            _end(_backend("ec2").get_instance(instance_id), "Server.SpotInstanceTermination")

    def bare_stack(self, *pools, stack="runyard", serverless=False, config=""):
        """The parts that a controller needs, made directly. Returns the `Account`."""
        account = Account(stack, REGION)
        names, ec2 = account.names, account.client("ec2")
        make_table(account)
        for queue in (names.reports_queue, names.events_queue):
            account.client("sqs").create_queue(QueueName=queue)
        account.client("s3").create_bucket(Bucket=account.bucket)
        image = stock_image()
        for pool in pools:
            ec2.create_launch_template(
                LaunchTemplateName=names.launch_template(pool), LaunchTemplateData={"ImageId": image}
            )
        ids = [each["SubnetId"] for each in ec2.describe_subnets()["Subnets"][:2]]
        subnets = {pool: [*ids] for pool in pools}
        offers = [["self-hosted", "linux", "x64", pool] for pool in pools]
        save_deployment(account, Deployment(serverless, "0", ROLE_ID, subnets, "", config, offers=offers))
        return account

    def _front(self, environ, start_response):
        call = Call.of(Request(environ))
        invoked = _INVOKE.search(call.request.path) if call.service == "lambda" else None
        if invoked and invoked[1] in self.functions and not call.instance_id:
            return self._invoke(call.request, self.functions[invoked[1]])(environ, start_response)
        with self._turn:
            return self._answer(call)(environ, start_response)

    def _answer(self, call):
        if self._closed:
            return Response(status=503)
        if call.instance_id and not self._is_allowed(call):
            return _refusal(call, "AccessDeniedException", f"An instance may not {call.action}")
        match call.service, call.action:
            case "sts", "GetCallerIdentity" if call.instance_id:
                return _with(self._ask_moto(call), "UserId", self._user_id(call))
            case "sqs", "SendMessage":
                return self._send_message(call)
            case "sqs", "ReceiveMessage":
                return self._receive_message(call)
            case "ec2", "CreateFleet" if "ClientToken" in call.fields:
                return self._create_fleet(call)
            case "ec2", "GetConsoleOutput":
                console = self.consoles.get(call.fields["InstanceId"])
                text = console.read_bytes()[-65536:] if console else b""
                return _with(self._ask_moto(call), "output", base64.b64encode(text).decode())
        return self._ask_moto(call)

    def _ask_moto(self, call, body=None):
        environ = call.request.environ
        body = call.request.get_data() if body is None else body
        fresh = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        return Response.from_app(self._moto, environ | fresh, buffered=True)

    def _is_allowed(self, call):
        match call.service, call.action:
            case "dynamodb", "GetItem":
                return call.fields["Key"][PARTITION]["S"] == self._user_id(call)
            case "sqs", "SendMessage":
                return call.fields["QueueUrl"].endswith("-reports")
        return (call.service, call.action) in (("sts", "GetCallerIdentity"), ("s3", "GET"))

    def _user_id(self, call):
        items = (item for table in _backend("dynamodb").tables.values() for item in table.all_items())
        kept = next((item for item in items if item.range_key.value == "deployment"), None)
        role_id = json.loads(kept.attrs["body"].value)["instance_role_id"] if kept else ROLE_ID
        return f"{role_id}:{call.instance_id}"

    def _send_message(self, call):
        answer = self._ask_moto(call)
        if call.instance_id and answer.status_code == 200:
            queue = _backend("sqs").get_queue(call.fields["QueueUrl"].rpartition("/")[2])
            queue._messages[-1].sender_id = self._user_id(call)
        self._turn.notify_all()
        return answer

    def _receive_message(self, call):
        """moto's own long poll would keep the turn."""
        deadline = time.monotonic() + call.fields.get("WaitTimeSeconds", 0)
        at_once = json.dumps(call.fields | {"WaitTimeSeconds": 0}).encode()
        while True:
            answer = self._ask_moto(call, at_once)
            left_s = deadline - time.monotonic()
            if answer.status_code != 200 or json.loads(answer.data).get("Messages") or left_s <= 0:
                return answer
            self._turn.wait(min(left_s, 1))  # a message may also become visible again
            if self._closed or _has_hung_up(call):
                return answer

    def _create_fleet(self, call):
        token = call.fields["ClientToken"]
        if token not in self._fleets:
            if (answer := self._ask_moto(call)).status_code != 200:
                return answer
            self._fleets[token] = call.fields, answer
        fields, answer = self._fleets[token]
        if fields != call.fields:
            return _refusal(call, "IdempotentParameterMismatch", "The token was used with other parameters")
        return answer

    def _invoke(self, request, handler):
        event = json.loads(request.get_data() or "{}")
        if request.headers.get("X-Amz-Invocation-Type") != "Event":
            return Response(json.dumps(handler(event)))
        threading.Thread(target=handler, args=(event,), daemon=True).start()
        return Response(status=202)

    def _close(self):
        with self._turn:
            self._closed = True
            self._turn.notify_all()
        self._server.shutdown()


def _backend(service):
    return get_backend(service)[DEFAULT_ACCOUNT_ID][REGION]


def _end(instance, code, stop=False):
    (instance.stop if stop else instance.terminate)()
    instance.state_reason = type(instance.state_reason)(f"{code}: {code}", code)


def _on_shutdown(instance):
    """moto forgets what a fleet's launch template says."""
    ec2 = _backend("ec2")
    if not (fleet := ec2.get_fleet(instance._spot_fleet_id or instance._fleet_id)):
        return instance.instance_initiated_shutdown_behavior
    spec = fleet.launch_specs[0].launch_template_spec
    template = ec2.get_launch_template(spec["LaunchTemplateId"]).get_version(spec["Version"])
    return template.data.get("InstanceInitiatedShutdownBehavior", "stop")


def _has_hung_up(call):
    connection = call.request.environ["werkzeug.socket"]
    return bool(select.select([connection], [], [], 0)[0])


def _with(answer, element, text):
    answer.set_data(re.sub(f"(?<=<{element}>)[^<]*", text, answer.get_data(as_text=True)))
    return answer


def _refusal(call, code, message):
    if "X-Amz-Target" in call.request.headers:
        return Response(json.dumps({"__type": code, "message": message}), 400)
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(f"<Response><Errors>{error}</Errors></Response>" if call.service == "ec2" else error, 400)


@contextmanager
def running_aws(monkeypatch):
    """Child processes find it through the environment. moto's state is the process's, so one at a time."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    aws = Aws()
    thread = threading.Thread(target=aws._server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.url)
    monkeypatch.setattr("botocore.session.create_loader", _one_loader)
    try:
        yield aws
    finally:
        urllib.request.urlopen(f"{aws.url}/moto-api/reset", b"").close()
        aws._close()
        thread.join()
