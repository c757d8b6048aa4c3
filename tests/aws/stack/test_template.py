import json
import re
import subprocess
import sys

import pytest
from cfnlint.api import ManualArgs, lint

from runyard.aws.letters import EVENT, Reclaim
from runyard.aws.stack.template import template
from runyard.config.errors import ConfigError
from runyard.config.load import load_settings

POOLS = """
[pools.build]
setup_script = "setup.sh"
[pools.a-1]
instance_types = ["m7g.4xlarge"]
disk_gb = 250
[pools.a1]
image = "ami-0a1b2c3d"
market = "on-demand"
"""
# Those that IAM documents for the actions in use. cfn-lint accepts any.
CONDITION_KEYS = {
    "aws:RequestTag/runyard:stack",
    "aws:ResourceTag/runyard:stack",
    "aws:SourceArn",
    "cloudwatch:namespace",
    "dynamodb:LeadingKeys",
    "ec2:CreateAction",
    "iam:PassedToService",
}


@pytest.fixture
def made(tmp_path):
    def make(controller="lambda", pools=POOLS, script=b'echo "${HOME}"\n'):
        (tmp_path / "setup.sh").write_bytes(script)
        (tmp_path / "config.toml").write_text(f'{pools}\n[aws]\ncontroller = "{controller}"\n')
        return template(load_settings(tmp_path / "config.toml").aws)

    return make


def of_type(stack, kind):
    return [each["Properties"] for each in stack["Resources"].values() if each["Type"] == f"AWS::{kind}"]


def policies(stack):
    roles = [each["Policies"][0] for each in of_type(stack, "IAM::Role")]
    others = of_type(stack, "IAM::ManagedPolicy") + of_type(stack, "SQS::QueuePolicy")
    return [each["PolicyDocument"] for each in roles + others]


@pytest.mark.parametrize("controller", ["local", "lambda"])
def test_cfn_lint_passes_and_so_does_what_it_misses(made, controller):
    stack = made(controller)
    assert lint(json.dumps(stack), config=ManualArgs(regions=["eu-west-1"])) == []

    public = [each for each in of_type(stack, "Lambda::Permission") if each["Principal"] == "*"]
    assert [
        (each["Action"], each.get("FunctionUrlAuthType"), each.get("InvokedViaFunctionUrl"))
        for each in public
    ] == [
        ("lambda:InvokeFunctionUrl", "NONE", None),
        ("lambda:InvokeFunction", None, True),
    ]
    assert {each["FunctionName"]["Ref"] for each in public} == {"WebhookFunction"}
    statements = [each for policy in policies(stack) for each in policy["Statement"]]
    tests = (test for each in statements for test in each.get("Condition", {}).values())
    assert {key for test in tests for key in test} <= CONDITION_KEYS
    assert not any("ManagedPolicyArns" in role for role in of_type(stack, "IAM::Role"))

    functions = of_type(stack, "Lambda::Function")
    assert len(functions) == (2 if controller == "lambda" else 1)
    assert {each["LogGroupName"]: each["RetentionInDays"] for each in of_type(stack, "Logs::LogGroup")} == {
        f"/aws/lambda/{each['FunctionName']}": 30 for each in functions
    }
    assert not any("ReservedConcurrentExecutions" in each for each in functions)
    assert ("ControllerPolicyArn" in stack["Outputs"]) == (controller == "local")
    alarms = [
        (each["MetricName"], each["Dimensions"][0]["Value"], each["TreatMissingData"], each["AlarmActions"])
        for each in of_type(stack, "CloudWatch::Alarm")
    ]
    alarm = ("Errors", {"Ref": "ControllerFunction"}, "breaching", [{"Ref": "AlarmTopic"}])
    assert alarms == [alarm] * (controller == "lambda")


def test_instances_are_closed_encrypted_and_end_when_they_power_off(made):
    stack = made()
    pools = [each["LaunchTemplateData"] for each in of_type(stack, "EC2::LaunchTemplate")]
    assert [each["ImageId"].rpartition("-")[2] for each in pools] == ["x86_64", "arm64", "0a1b2c3d"]
    for pool, size in zip(pools, (100, 250, 100), strict=True):
        disk = pool["BlockDeviceMappings"][0]["Ebs"]
        assert (disk["VolumeSize"], disk["VolumeType"], disk["Encrypted"]) == (size, "gp3", True)
        assert (
            pool["MetadataOptions"].items()
            >= {"HttpTokens": "required", "HttpPutResponseHopLimit": 1}.items()
        )
        assert pool["InstanceInitiatedShutdownBehavior"] == "terminate"
        assert not pool.keys() & {"KeyName", "NetworkInterfaces"}
        script = pool["UserData"]["Fn::Base64"]["Fn::Sub"]
        assert len(re.sub(r"\$\{.*?\}", "x" * 64, script).encode()) <= 16 * 1024
    assert not any("SecurityGroupIngress" in each for each in of_type(stack, "EC2::SecurityGroup"))


def test_the_rules_send_what_the_controller_reads(made):
    rules = of_type(made(), "Events::Rule")
    reclaims, schedule = (each["Targets"][0] for each in rules)
    warning = {"source": ["aws.ec2"], "detail-type": ["EC2 Spot Instance Interruption Warning"]}
    assert rules[0]["EventPattern"] == warning
    assert reclaims["InputTransformer"]["InputPathsMap"] == {"id": "$.detail.instance-id"}
    letter = reclaims["InputTransformer"]["InputTemplate"].replace("<id>", "i-0123456789abcdef0")
    assert EVENT.validate_json(letter) == Reclaim("i-0123456789abcdef0")
    assert json.loads(schedule["Input"]) == {"source": "schedule"}


def test_fifty_pools_stay_within_the_limits_of_cloudformation_and_iam_and_more_are_refused(made):
    stack = made("local", "".join(f'[pools.p{n}]\nimage = "ami-0a"\n' for n in range(50)))
    assert len(json.dumps(stack)) < 1_000_000
    assert len(stack["Parameters"]) <= 200
    assert all(len(json.dumps(each, separators=(",", ":"))) <= 6144 for each in policies(stack))
    with pytest.raises(ConfigError, match="50"):
        made("local", "".join(f"[pools.p{n}]\n" for n in range(51)))


@pytest.mark.parametrize(
    "script",
    ["echo hi\n".encode("utf-16"), b"#" * 1_100_000, b"#!/bin/sh\rmake\r"],
    ids=["utf-16", "huge", "cr"],
)
def test_a_setup_script_that_could_not_run_is_refused(made, script):
    with pytest.raises(ConfigError) as refused:
        made(script=script)
    assert [key for key, _ in refused.value.errors] == ["pools.build.setup_script"]


def test_the_template_prints_without_boto3_and_so_without_credentials(made, tmp_path):
    stack = made("lambda")
    made("local")
    program = "import sys; sys.modules['boto3'] = None; from runyard.cli import main; main()"
    arguments = ["aws", "template", "--controller", "lambda", "--config", tmp_path / "config.toml"]
    assert json.loads(subprocess.check_output([sys.executable, "-c", program, *arguments])) == stack
