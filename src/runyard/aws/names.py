"""What the stack's parts are called. Each name follows from the stack's, so nothing need look one up."""

from dataclasses import dataclass

STACK_TAG = "runyard:stack"  # the roles act only on what carries it
FLEET_TAG = "runyard:fleet"
POOL_TAG = "runyard:pool"
METRICS_NAMESPACE = "runyard"

# The table's keys, both strings, and the attribute by which DynamoDB expires an item.
PARTITION, ITEM, EXPIRES = "part", "item", "expires"


@dataclass(frozen=True, slots=True)
class Names:
    stack: str

    @property
    def table(self) -> str:
        return self.stack

    @property
    def reports_queue(self) -> str:
        """Instances write to it, so their jobs can. It is trusted only for the sender's own report."""
        return f"{self.stack}-reports"

    @property
    def events_queue(self) -> str:
        """Webhooks, reclaim warnings and an operator's commands."""
        return f"{self.stack}-events"

    @property
    def webhook_function(self) -> str:
        return f"{self.stack}-webhook"

    @property
    def controller_function(self) -> str:
        return f"{self.stack}-controller"

    @property
    def alarm(self) -> str:
        """Of the CloudWatch alarm on a Lambda controller, and of the SNS topic that it writes to."""
        return f"{self.stack}-controller-down"

    def bucket(self, account: str, region: str) -> str:
        return f"{self.stack}-{account}-{region}"

    def launch_template(self, pool: str) -> str:
        return f"{self.stack}-{pool}"

    def secret(self, name: str) -> str:
        """A SecureString in Parameter Store: `github` (a token, or an App's key), `webhook` or `alerts`."""
        return f"/runyard/{self.stack}/{name}"
