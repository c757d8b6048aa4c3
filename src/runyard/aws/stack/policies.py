"""Who may do what. No statement grows with the pools, since IAM limits a policy's size."""

from typing import Any

from runyard.aws.names import METRICS_NAMESPACE, STACK_TAG, Names
from runyard.aws.stack.uploads import BOOT_LOGS, FOR_INSTANCES

Json = dict[str, Any]

BUCKET_PARTS = ("${AWS::AccountId}", "${AWS::Region}")
AMAZON_LINUX = "/aws/service/ami-amazon-linux-latest"


def arn_of(resource: str) -> Json:
    return {"Fn::GetAtt": [resource, "Arn"]}


def document(*statements: Json) -> Json:
    return {"Version": "2012-10-17", "Statement": [*statements]}


def allow(actions: str, *resources: Json | str, **condition: Json) -> Json:
    statement = {"Effect": "Allow", "Action": actions.split(), "Resource": [*resources]}
    return statement | ({"Condition": condition} if condition else {})


def instance_policy(names: Names) -> Json:
    """Jobs have root there, so every job can do all of this."""
    return document(
        _reading("${aws:userid}"),
        allow("sqs:SendMessage", arn_of("ReportsQueue")),
        allow("s3:GetObject", _bucket(names, f"/{FOR_INSTANCES}*")),
        # Session Manager. AWS's own policy for it would also let jobs read every secret.
        allow(
            "ssm:UpdateInstanceInformation ssmmessages:CreateControlChannel ssmmessages:CreateDataChannel "
            "ssmmessages:OpenControlChannel ssmmessages:OpenDataChannel",
            "*",
        ),
    )


def webhook_policy(names: Names, serverless: bool) -> Json:
    return document(
        _logging("WebhookLogs"),
        allow("ssm:GetParameter", _secret(names, "webhook")),
        _reading("stack"),
        allow("sqs:GetQueueUrl sqs:SendMessage", arn_of("EventsQueue")),
        *([_waking(names)] if serverless else []),
    )


def controller_policy(names: Names) -> Json:
    return document(
        *_driving(names),
        _logging("ControllerLogs"),
        allow("ssm:GetParameter", _secret(names, "github"), _secret(names, "alerts")),
        allow("dynamodb:UpdateItem dynamodb:ConditionCheckItem dynamodb:Query", arn_of("Table")),
    )


def local_policy(names: Names) -> Json:
    """It also serves `runyard pool logs`."""
    return document(
        *_driving(names),
        allow("s3:GetObject", _bucket(names, f"/{BOOT_LOGS}*")),
        allow("s3:ListBucket", _bucket(names)),  # with a condition, S3 would answer 403 for a missing log
    )


def _driving(names: Names) -> list[Json]:
    tagged = {f"aws:ResourceTag/{STACK_TAG}": names.stack}
    launch, instances = "ec2:CreateFleet ec2:RunInstances", _arn("ec2", "instance/*")
    made = [_arn("ec2", f"{kind}/*") for kind in ("volume", "network-interface", "spot-instances-request")]
    # Another account may own these: Amazon an image, and a network's owner a subnet.
    used = [_arn("ec2", f"{kind}/*", "*") for kind in ("subnet", "security-group", "image", "snapshot")]
    return [
        allow("dynamodb:GetItem dynamodb:PutItem dynamodb:DeleteItem", arn_of("Table")),
        allow(
            "sqs:GetQueueUrl sqs:ReceiveMessage sqs:DeleteMessage",
            arn_of("ReportsQueue"),
            arn_of("EventsQueue"),
        ),
        allow("s3:PutObject", _bucket(names, f"/{BOOT_LOGS}*")),
        # A launch must be allowed on every resource that it involves, so these two bind the third.
        allow(launch, _arn("ec2", "launch-template/*"), StringEquals=tagged),
        allow(
            launch,
            instances,
            _arn("ec2", "fleet/*"),
            StringEquals={f"aws:RequestTag/{STACK_TAG}": names.stack},
        ),
        allow(launch, *made, *used),
        allow(
            "ec2:CreateTags",
            instances,
            _arn("ec2", "fleet/*"),
            *made,
            StringEquals={"ec2:CreateAction": ["CreateFleet", "RunInstances"]},
        ),
        allow(
            "iam:PassRole", arn_of("InstanceRole"), StringLike={"iam:PassedToService": "ec2.amazonaws.com*"}
        ),
        allow("ssm:GetParameters", _arn("ssm", f"parameter{AMAZON_LINUX}/*", account="")),
        allow("ec2:TerminateInstances ec2:GetConsoleOutput", instances, StringEquals=tagged),
        allow("ec2:DescribeInstances ec2:DescribeSubnets ec2:DescribeSpotPriceHistory", "*"),
        allow("cloudwatch:PutMetricData", "*", StringEquals={"cloudwatch:namespace": METRICS_NAMESPACE}),
    ]


def _reading(partition: str) -> Json:
    only: dict[str, Json] = {"ForAllValues:StringEquals": {"dynamodb:LeadingKeys": [partition]}}
    return allow("dynamodb:GetItem", arn_of("Table"), **only)


def _waking(names: Names) -> Json:
    return allow("lambda:InvokeFunction", _arn("lambda", f"function:{names.controller_function}"))


def _logging(group: str) -> Json:
    return allow("logs:CreateLogStream logs:PutLogEvents", arn_of(group))


def _secret(names: Names, name: str) -> Json:
    return _arn("ssm", f"parameter{names.secret(name)}")


def _bucket(names: Names, objects: str = "") -> Json:
    return {"Fn::Sub": f"arn:${{AWS::Partition}}:s3:::{names.bucket(*BUCKET_PARTS)}{objects}"}


def _arn(service: str, resource: str, account: str = "${AWS::AccountId}") -> Json:
    return {"Fn::Sub": f"arn:${{AWS::Partition}}:{service}:${{AWS::Region}}:{account}:{resource}"}
