"""The least of a stack, and of an instance, that a controller needs."""

import hmac
import json
from dataclasses import replace
from itertools import count

import boto3

from runyard.aws.account import Account
from runyard.aws.letters import ORDERS, ORDERS_ITEM, REPORT, Report
from runyard.aws.table import Table
from runyard.core.hosts import HostReport
from tests.support.aws import REGION, ROLE_ID, keys_of, make_table
from tests.support.waiting import until


def table_only():
    account = Account("runyard", REGION)
    make_table(account)
    return account


def delivery(event, payload, secret):
    """As a function URL hands it to its Lambda."""
    body = json.dumps(payload, ensure_ascii=False)
    signature = "sha256=" + hmac.digest(secret.encode(), body.encode(), "sha256").hex()
    headers = {"x-github-event": event, "x-hub-signature-256": signature, "content-type": "application/json"}
    return {"headers": headers, "body": body, "isBase64Encoded": False}


class Correspondent:
    """An instance that runs nothing, and says what it is told to."""

    def __init__(self, account, instance_id):
        self.id = instance_id
        self._table = Table(account)
        keys = {name.lower(): value for name, value in keys_of(instance_id).items()}
        self._sqs = boto3.client("sqs", REGION, **keys)
        self._url = account.client("sqs").get_queue_url(QueueName=account.names.reports_queue)["QueueUrl"]
        self._serials = count(1)

    def orders(self):
        body = self._table.get(f"{ROLE_ID}:{self.id}", ORDERS_ITEM)
        return body and ORDERS.validate_json(body)

    def report(self, serial=None, reclaim_warned=False, spec=None, **fields):
        orders = until(self.orders, f"the orders of {self.id}")
        report = HostReport(replace(orders.spec, **spec or {}), orders.desired.version, **fields)
        letter = Report(report, 1.0, next(self._serials) if serial is None else serial, reclaim_warned)
        self.send(REPORT.dump_json(letter).decode())

    def send(self, body):
        self._sqs.send_message(QueueUrl=self._url, MessageBody=body)
