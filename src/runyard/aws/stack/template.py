"""The template. What only the account can tell is a parameter, so making it needs no credentials."""

import sysconfig

from runyard.aws.names import EXPIRES, ITEM, PARTITION, POOL_TAG, STACK_TAG, Names
from runyard.aws.stack import policies, uploads
from runyard.aws.stack.policies import AMAZON_LINUX, BUCKET_PARTS, Json, allow, arn_of, document
from runyard.aws.stack.tags import as_tags
from runyard.aws.user_data import Boot, user_data
from runyard.config.errors import ConfigError
from runyard.config.settings import AwsSettings, PoolSettings

HANDLERS = "runyard.app.serverless.handlers"
OWN_PYTHON = sysconfig.get_python_version()
# Deploy can write bytecode only for its own Python. Lambda's 3.11 has too old a glibc.
LAMBDA_PYTHON = OWN_PYTHON if OWN_PYTHON in ("3.12", "3.13", "3.14") else "3.13"
FUNCTION_MB = 512  # a function's share of CPU follows its memory
KEEP_LOGS_DAYS = 30
MOST_POOLS = 50  # well within CloudFormation's 200 parameters and 1 MB
LAMBDA_DIGEST = "LambdaSha256"
_AMAZON_ROOT = "/dev/xvda"


def template(aws: AwsSettings) -> Json:
    """Raises `ConfigError` for too many pools, or a setup script that could not run."""
    if len(aws.pools) > MOST_POOLS:
        raise ConfigError(None, [("pools", f"a stack holds at most {MOST_POOLS}; move some to another")])
    names = Names(aws.stack)
    resources = _mail(names) | _instance_role(names) | _webhook(names, aws.serverless)
    resources |= (_controller(names) | _alarm(names)) if aws.serverless else _local_controller(names)
    parameters = {LAMBDA_DIGEST: _parameter("String", "The digest of the functions' zip in the bucket.")}
    for pool in aws.pools:
        resources |= _pool(names, pool)
        parameters |= _pool_parameters(pool)
    outputs: Json = {
        "Controller": "lambda" if aws.serverless else "local",
        "WebhookUrl": {"Fn::GetAtt": ["WebhookUrl", "FunctionUrl"]},
        "InstanceRoleId": {"Fn::GetAtt": ["InstanceRole", "RoleId"]},
    }
    if aws.serverless:
        outputs["AlarmTopicArn"] = {"Ref": "AlarmTopic"}
    else:
        outputs["ControllerPolicyArn"] = {"Ref": "ControllerPolicy"}
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "runyard: EC2 pools of GitHub Actions runners. Change it with `runyard aws deploy`.",
        "Parameters": parameters,
        "Resources": resources,
        "Outputs": {name: {"Value": value} for name, value in outputs.items()},
    }


def logical_id(pool: PoolSettings, part: str) -> str:
    """A pool's name has no capitals, so no two pools get the same."""
    return f"Pool{pool.spec.name.capitalize().replace('-', 'X')}{part}"


def bundle_digest(arch: str) -> str:
    return f"Bundle{arch.capitalize()}Sha256"


def amazon_linux(pool: PoolSettings) -> str:
    """The public parameter that names the newest image."""
    return f"{AMAZON_LINUX}/al2023-ami-kernel-default-{'x86_64' if pool.spec.arch == 'x64' else 'arm64'}"


def instance_terms(pool: PoolSettings, root_device: Json | str) -> Json:
    """Of a launch template and a builder. Naming no network interface leaves the address to the subnet."""
    disk = {"VolumeSize": pool.disk_gb, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    return {
        "BlockDeviceMappings": [{"DeviceName": root_device, "Ebs": disk}],
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 1,
        },
    }


def _resource(kind: str, **properties: object) -> Json:
    return {"Type": f"AWS::{kind}", "Properties": properties}


def _parameter(kind: str, description: str) -> Json:
    return {"Type": kind, "Description": description}


def _mail(names: Names) -> Json:
    def queue(name: str, keep_s: int) -> Json:
        return _resource(
            "SQS::Queue", QueueName=name, MessageRetentionPeriod=keep_s, SqsManagedSseEnabled=True
        )

    letter = {
        "InputPathsMap": {"id": "$.detail.instance-id"},
        "InputTemplate": '{"kind": "reclaim", "instance_id": "<id>"}',
    }
    from_the_rule = allow(
        "sqs:SendMessage", arn_of("EventsQueue"), ArnEquals={"aws:SourceArn": arn_of("ReclaimRule")}
    )
    return {
        "Table": _resource(
            "DynamoDB::Table",
            TableName=names.table,
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[
                {"AttributeName": name, "AttributeType": "S"} for name in (PARTITION, ITEM)
            ],
            KeySchema=[
                {"AttributeName": PARTITION, "KeyType": "HASH"},
                {"AttributeName": ITEM, "KeyType": "RANGE"},
            ],
            TimeToLiveSpecification={"AttributeName": EXPIRES, "Enabled": True},
        ),
        "ReportsQueue": queue(names.reports_queue, 300),  # an old report is of no use
        "EventsQueue": queue(names.events_queue, 3600),
        "ReclaimRule": _resource(
            "Events::Rule",
            EventPattern={"source": ["aws.ec2"], "detail-type": ["EC2 Spot Instance Interruption Warning"]},
            Targets=[{"Id": "events", "Arn": arn_of("EventsQueue"), "InputTransformer": letter}],
        ),
        "EventsQueuePolicy": _resource(
            "SQS::QueuePolicy",
            Queues=[{"Ref": "EventsQueue"}],
            PolicyDocument=document(from_the_rule | {"Principal": {"Service": "events.amazonaws.com"}}),
        ),
    }


def _role(service: str, policy: Json) -> Json:
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": f"{service}.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    return _resource(
        "IAM::Role",
        AssumeRolePolicyDocument=document(trust),
        Policies=[{"PolicyName": "runyard", "PolicyDocument": policy}],
    )


def _instance_role(names: Names) -> Json:
    return {
        "InstanceRole": _role("ec2", policies.instance_policy(names)),
        "InstanceProfile": _resource("IAM::InstanceProfile", Roles=[{"Ref": "InstanceRole"}]),
    }


def _function(names: Names, part: str, name: str, timeout_s: int, policy: Json) -> Json:
    """Its role cannot make a log group, so the only one is this, which expires."""
    return {
        f"{part}Logs": _resource(
            "Logs::LogGroup", LogGroupName=f"/aws/lambda/{name}", RetentionInDays=KEEP_LOGS_DAYS
        ),
        f"{part}Role": _role("lambda", policy),
        f"{part}Function": _resource(
            "Lambda::Function",
            FunctionName=name,
            Role=arn_of(f"{part}Role"),
            Runtime=f"python{LAMBDA_PYTHON}",
            Architectures=["x86_64"],
            Handler=f"{HANDLERS}.{part.lower()}",
            Code={
                "S3Bucket": {"Fn::Sub": names.bucket(*BUCKET_PARTS)},
                "S3Key": {"Fn::Sub": uploads.LAMBDA_ZIP.format(f"${{{LAMBDA_DIGEST}}}")},
            },
            MemorySize=FUNCTION_MB,
            Timeout=timeout_s,
            Environment={"Variables": {"RUNYARD_STACK": names.stack}},
        ),
    }


def _grant(function: str, action: str, principal: str, **condition: object) -> Json:
    return _resource(
        "Lambda::Permission", FunctionName={"Ref": function}, Action=action, Principal=principal, **condition
    )


def _webhook(names: Names, serverless: bool) -> Json:
    policy, function = policies.webhook_policy(names, serverless), "WebhookFunction"
    return _function(names, "Webhook", names.webhook_function, 10, policy) | {
        "WebhookUrl": _resource("Lambda::Url", TargetFunctionArn=arn_of(function), AuthType="NONE"),
        # A public URL answers 403 unless it has both.
        "WebhookUrlGrant": _grant(function, "lambda:InvokeFunctionUrl", "*", FunctionUrlAuthType="NONE"),
        "WebhookCallGrant": _grant(function, "lambda:InvokeFunction", "*", InvokedViaFunctionUrl=True),
    }


def _controller(names: Names) -> Json:
    """The lease makes it single. Reserved concurrency could too, but a new account has none to reserve."""
    policy, function = policies.controller_policy(names), "ControllerFunction"
    return _function(names, "Controller", names.controller_function, 900, policy) | {
        "ControllerRetries": _resource(
            "Lambda::EventInvokeConfig",
            FunctionName={"Ref": function},
            Qualifier="$LATEST",
            MaximumRetryAttempts=0,  # the next minute's call is the retry
            MaximumEventAgeInSeconds=60,
        ),
        "Schedule": _resource(
            "Events::Rule",
            ScheduleExpression="rate(1 minute)",
            Targets=[
                {
                    "Id": "controller",
                    "Arn": arn_of(function),
                    "Input": '{"source":"schedule"}',
                    "RetryPolicy": {"MaximumRetryAttempts": 0, "MaximumEventAgeInSeconds": 60},
                }
            ],
        ),
        "ScheduleGrant": _grant(
            function, "lambda:InvokeFunction", "events.amazonaws.com", SourceArn=arn_of("Schedule")
        ),
    }


def _alarm(names: Names) -> Json:
    """The controller sends every other alert, so AWS must send this one."""
    function = names.controller_function
    return {
        "AlarmTopic": _resource("SNS::Topic", TopicName=names.alarm),
        "ControllerAlarm": _resource(
            "CloudWatch::Alarm",
            AlarmName=names.alarm,
            AlarmDescription=f"runyard's controller is failing or is not being called, so jobs wait. "
            f"Read the log group /aws/lambda/{function}.",
            Namespace="AWS/Lambda",
            MetricName="Errors",
            Dimensions=[{"Name": "FunctionName", "Value": {"Ref": "ControllerFunction"}}],
            Statistic="Sum",
            ComparisonOperator="GreaterThanThreshold",
            Threshold=0,
            Period=300,
            EvaluationPeriods=3,  # one crash mends itself
            TreatMissingData="breaching",  # each call that succeeds counts a 0
            AlarmActions=[{"Ref": "AlarmTopic"}],
            OKActions=[{"Ref": "AlarmTopic"}],
        ),
    }


def _local_controller(names: Names) -> Json:
    return {"ControllerPolicy": _resource("IAM::ManagedPolicy", PolicyDocument=policies.local_policy(names))}


def _pool_parameters(pool: PoolSettings) -> Json:
    parameters = {
        bundle_digest(pool.spec.arch): _parameter("String", "The digest of the instances' bundle."),
        logical_id(pool, "Vpc"): _parameter("AWS::EC2::VPC::Id", "The VPC of the pool's subnets."),
    }
    if pool.image:
        parameters[logical_id(pool, "RootDevice")] = _parameter("String", "The root device of its image.")
    return parameters


def _pool(names: Names, pool: PoolSettings) -> Json:
    name, group, script = pool.spec.name, logical_id(pool, "Group"), uploads.setup_script(pool)
    boot = Boot(
        names.stack,
        "${AWS::Region}",
        names.bucket(*BUCKET_PARTS),
        name,
        uploads.stored(uploads.BUNDLE, f"${{{bundle_digest(pool.spec.arch)}}}"),
        script.stored if script else None,
        deadline_s=pool.spec.boot_deadline_s,
    )
    named = as_tags({"Name": names.launch_template(name)})
    tags = as_tags({STACK_TAG: names.stack, POOL_TAG: name}) + named
    data = {
        **instance_terms(pool, {"Ref": logical_id(pool, "RootDevice")} if pool.image else _AMAZON_ROOT),
        "ImageId": pool.image or f"resolve:ssm:{amazon_linux(pool)}",
        "IamInstanceProfile": {"Arn": arn_of("InstanceProfile")},
        "SecurityGroupIds": [{"Fn::GetAtt": [group, "GroupId"]}],
        "UserData": {"Fn::Base64": {"Fn::Sub": user_data(boot)}},
        # A launch brings the other tags of the first two, and EC2 does not say what it makes of a repeat.
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": own}
            for kind, own in (("instance", named), ("volume", named), ("network-interface", tags))
        ],
    }
    return {
        group: _resource(
            "EC2::SecurityGroup",
            GroupDescription=f"runyard pool {name}: nothing comes in",
            VpcId={"Ref": logical_id(pool, "Vpc")},
        ),
        logical_id(pool, "Template"): _resource(
            "EC2::LaunchTemplate",
            LaunchTemplateName=names.launch_template(name),
            LaunchTemplateData=data,
            TagSpecifications=[{"ResourceType": "launch-template", "Tags": tags}],
        ),
    }
