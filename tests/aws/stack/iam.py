"""As much of IAM as the stack's policies use, and what it is asked for each of our calls.

moto's own check passes a wrong tag and denies a right resource. Whatever this does not know is an error.
"""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from runyard.aws.names import PARTITION
from runyard.aws.stack.tags import tags_of
from tests.support.aws import REGION

_PSEUDO = {"AWS::Partition": "aws", "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
_ARNS = {
    "AWS::DynamoDB::Table": lambda it: arn("dynamodb", f"table/{it['TableName']}"),
    "AWS::SQS::Queue": lambda it: arn("sqs", it["QueueName"]),
    "AWS::Logs::LogGroup": lambda it: arn("logs", f"log-group:{it['LogGroupName']}:*"),
}
_TRANSACTED = {"Put": "PutItem", "Delete": "DeleteItem", "ConditionCheck": "ConditionCheckItem"}
_S3 = {"GetObject": "GetObject", "PutObject": "PutObject", "ListObjectsV2": "ListBucket"}


def arn(service, resource, account=ACCOUNT):
    return f"arn:aws:{service}:{REGION}:{account}:{resource}"


def role_arn(logical_id):
    return f"arn:aws:iam::{ACCOUNT}:role/{logical_id}"


@dataclass
class Ask:
    action: str
    resource: str = "*"
    context: dict = field(default_factory=dict)


class Policy:
    def __init__(self, template, logical_id, user_id=""):
        self._resources, self._user_id = template["Resources"], user_id
        holder = self._resources[logical_id]["Properties"]
        [inner] = holder.get("Policies", [holder])
        self._statements = inner["PolicyDocument"]["Statement"]
        assert all(each["Effect"] == "Allow" for each in self._statements)

    def denied(self, asks):
        return [ask for ask in asks if not any(self._allows(each, ask) for each in self._statements)]

    def unused(self, asks):
        """By statement, so that an action granted twice must be used twice."""
        return {
            action
            for each in self._statements
            for action in each["Action"]
            if not any(ask.action == action and self._allows(each, ask) for ask in asks)
        }

    def _allows(self, statement, ask):
        tests = statement.get("Condition", {}).items()
        return (
            ask.action in statement["Action"]
            and any(fnmatchcase(ask.resource, self._text(each)) for each in statement["Resource"])
            and all(self._holds(op, ask.context.get(key), keys[key]) for op, keys in tests for key in keys)
        )

    def _holds(self, operator, given, wanted):
        wanted = [wanted] if isinstance(wanted, str) else wanted
        wanted = [each.replace("${aws:userid}", self._user_id) for each in wanted]
        return {
            "StringEquals": lambda: given in wanted,
            "StringLike": lambda: given is not None and any(fnmatchcase(given, each) for each in wanted),
            "ForAllValues:StringEquals": lambda: {*(given or ())} <= {*wanted},  # so true of an absent key
        }[operator]()

    def _text(self, value):
        match value:
            case {"Fn::Sub": text}:
                return re.sub(r"\$\{(.*?)\}", lambda found: _PSEUDO[found[1]], text)
            case {"Fn::GetAtt": [name, "Arn"]}:
                kind, properties = self._resources[name]["Type"], self._resources[name]["Properties"]
                return role_arn(name) if kind == "AWS::IAM::Role" else _ARNS[kind](properties)
        assert isinstance(value, str)
        return value


def asks_of(call, template, tags_by_instance):
    service, operation, it = call
    action = f"{service}:{operation}"
    match service, operation:
        case "sts", "GetCallerIdentity":
            return []
        case "dynamodb", "TransactWriteItems":
            items = (part for each in it["TransactItems"] for part in each.items())
            return [_on_table(_TRANSACTED[kind], item) for kind, item in items]
        case "dynamodb", _:
            return [_on_table(operation, it)]
        case "sqs", _:
            queue = it.get("QueueName") or it["QueueUrl"].rpartition("/")[2]
            return [Ask(action.removesuffix("Batch"), arn("sqs", queue))]
        case "s3", _:
            return [
                Ask(f"s3:{_S3[operation]}", f"arn:aws:s3:::{it['Bucket']}/{it.get('Key', '')}".rstrip("/"))
            ]
        case "ssm", _:
            return [Ask(action, arn("ssm", f"parameter{it['Name']}"))]
        case "lambda", "Invoke":
            return [Ask("lambda:InvokeFunction", arn("lambda", f"function:{it['FunctionName']}"))]
        case "cloudwatch", "PutMetricData":
            return [Ask(action, "*", {"cloudwatch:namespace": it["Namespace"]})]
        case "ec2", "CreateFleet":
            return [*_launching(it, template)]
        case "ec2", "TerminateInstances" | "GetConsoleOutput":
            return [
                Ask(action, arn("ec2", f"instance/{each}"), _keyed("ResourceTag", tags_by_instance[each]))
                for each in it.get("InstanceIds") or [it["InstanceId"]]
            ]
        case "ec2", _ if operation.startswith("Describe"):
            return [Ask(action)]
    raise AssertionError(f"Say here what {action} asks of IAM")


def _on_table(operation, it):
    item = it.get("Key") or it.get("Item") or {PARTITION: it["ExpressionAttributeValues"][":partition"]}
    context = {"dynamodb:LeadingKeys": [item[PARTITION]["S"]]}
    return Ask(f"dynamodb:{operation}", arn("dynamodb", f"table/{it['TableName']}"), context)


def _keyed(kind, tags):
    return {f"aws:{kind}/{key}": value for key, value in tags.items()}


def _launching(it, template):
    """EC2 checks the fleet, and then runs its instances with the caller's own rights."""
    [config] = it["LaunchTemplateConfigs"]
    name, resources = config["LaunchTemplateSpecification"]["LaunchTemplateName"], template["Resources"]
    [pool] = (p for each in resources.values() if (p := each["Properties"]).get("LaunchTemplateName") == name)
    data = pool["LaunchTemplateData"]
    tags = {
        each["ResourceType"]: tags_of(each) for each in (*data["TagSpecifications"], *it["TagSpecifications"])
    }
    for action in ("CreateFleet", "RunInstances"):
        own_tags = _keyed("ResourceTag", tags_of(pool["TagSpecifications"][0]))
        yield Ask(f"ec2:{action}", arn("ec2", "launch-template/lt-1"), own_tags)
        for kind in ("instance", "volume", "network-interface", "spot-instances-request", "fleet"):
            made = arn("ec2", f"{kind}/*")
            yield Ask(f"ec2:{action}", made, _keyed("RequestTag", tags.get(kind, {})))
            if kind in tags:
                yield Ask("ec2:CreateTags", made, {"ec2:CreateAction": action})
        for used in ("security-group/sg-1", *(f"subnet/{each['SubnetId']}" for each in config["Overrides"])):
            yield Ask(f"ec2:{action}", arn("ec2", used))
        for used in ("image/ami-1", "snapshot/snap-1"):
            yield Ask(f"ec2:{action}", arn("ec2", used, account=""))
    [role] = resources[data["IamInstanceProfile"]["Arn"]["Fn::GetAtt"][0]]["Properties"]["Roles"]
    yield Ask("iam:PassRole", role_arn(role["Ref"]), {"iam:PassedToService": "ec2.amazonaws.com"})
    if (parameter := data["ImageId"].removeprefix("resolve:ssm:")) != data["ImageId"]:
        yield Ask("ssm:GetParameters", arn("ssm", f"parameter{parameter}", account=""))
