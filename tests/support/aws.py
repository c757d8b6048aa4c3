"""AWS on loopback: moto's server, behind a front that puts right what moto does unlike AWS."""

import logging
import threading
import urllib.request
from contextlib import contextmanager

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from runyard.aws.account import Account
from runyard.aws.deployment import Deployment, save_deployment
from runyard.aws.names import ITEM, PARTITION

REGION = "us-east-1"
ROLE_ID = "AROAINSTANCEROLE00001"


class Aws:
    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._front, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"

    def _front(self, environ, start_response):
        return self._moto(environ, start_response)

    def bare_stack(self, *pools, stack="runyard", serverless=False, config=""):
        """The parts that a controller needs, made directly. Returns the `Account`."""
        account = Account(stack, REGION)
        names, ec2 = account.names, account.client("ec2")
        account.client("dynamodb").create_table(
            TableName=names.table,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[
                {"AttributeName": PARTITION, "KeyType": "HASH"},
                {"AttributeName": ITEM, "KeyType": "RANGE"},
            ],
            AttributeDefinitions=[
                {"AttributeName": name, "AttributeType": "S"} for name in (PARTITION, ITEM)
            ],
        )
        for queue in (names.reports_queue, names.events_queue):
            account.client("sqs").create_queue(QueueName=queue)
        account.client("s3").create_bucket(Bucket=account.bucket)
        image = ec2.describe_images()["Images"][0]["ImageId"]
        for pool in pools:
            ec2.create_launch_template(
                LaunchTemplateName=names.launch_template(pool), LaunchTemplateData={"ImageId": image}
            )
        subnets = tuple(each["SubnetId"] for each in ec2.describe_subnets()["Subnets"][:2])
        save_deployment(
            account, Deployment(serverless, "0", ROLE_ID, dict.fromkeys(pools, subnets), "", config)
        )
        return account


@contextmanager
def running_aws(monkeypatch):
    """Child processes find it through the environment. moto's state is the process's, so one at a time."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    aws = Aws()
    thread = threading.Thread(target=aws._server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.url)
    try:
        yield aws
    finally:
        urllib.request.urlopen(f"{aws.url}/moto-api/reset", b"").close()
        aws._server.shutdown()
        thread.join()
