"""`runyard aws ...` in this process, on moto made to do what CloudFormation does."""

import io
import json
import sys
import threading
import warnings
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass

from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto.cloudformation import parsing
from moto.core.common_models import CloudFormationModel

from runyard.app.deploy import archive
from runyard.aws.account import Account
from runyard.aws.stack import builder, formation
from runyard.cli import main
from tests.support import controller_aws
from tests.support.aws import REGION

URL = "https://hook.lambda-url.invalid/"


class FunctionUrl(CloudFormationModel):
    physical_resource_id = "url"

    @staticmethod
    def cloudformation_name_type():
        return ""

    @staticmethod
    def cloudformation_type():
        return "AWS::Lambda::Url"

    @classmethod
    def has_cfn_attr(cls, attr):
        return attr == "FunctionUrl"

    def get_cfn_attribute(self, name):
        return URL

    @classmethod
    def create_from_cloudformation_json(cls, *args, **kwargs):
        return cls()

    @classmethod
    def update_from_cloudformation_json(cls, original, *args, **kwargs):
        return original

    @classmethod
    def delete_from_cloudformation_json(cls, *args, **kwargs):
        pass


def refusal(code, message=""):
    return ClientError({"Error": {"Code": code, "Message": message}}, "an operation")


def delivery(secret):
    queued = {"action": "queued", "workflow_job": {"labels": ["self-hosted"]}}
    return controller_aws.delivery("workflow_job", queued, secret)


class Tap:
    """Sees every call of every client. `answers[operation](parameters, real)` stands in for AWS."""

    def __init__(self, monkeypatch):
        self.calls, self.answers, self._ignored = [], {}, None
        call = BaseClient._make_api_call

        def tapped(client, operation, parameters):
            if threading.current_thread() is not self._ignored:
                self.calls.append((client.meta.service_model.service_name, operation, parameters))
            answer = self.answers.get(operation, lambda _, real: real())
            return answer(parameters, lambda **changed: call(client, operation, parameters | changed))

        monkeypatch.setattr(BaseClient, "_make_api_call", tapped)

    @contextmanager
    def ignoring_this_thread(self):
        self._ignored = threading.current_thread()
        yield
        self._ignored = None

    def made(self, operation):
        return [parameters for _, name, parameters in self.calls if name == operation]

    def refuse(self, operation, code):
        def refuse(*_):
            raise refusal(code)

        self.answers[operation] = refuse


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def cautions(self):
        return [each["code"] for each in self.json["cautions"]]


def run_aws(monkeypatch, capsys, *arguments, typed=""):
    monkeypatch.setattr(sys, "argv", ["runyard", "aws", *map(str, arguments), "--json"])
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    capsys.readouterr()
    code = 0
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # moto's and cyclopts's
            main()
    except SystemExit as ended:
        code = ended.code or 0
    return Ran(code, *capsys.readouterr())


def like_aws(monkeypatch, tap):
    """moto has no function URL, misses a parameter within Fn::Sub, tags no snapshot and misnames a role."""

    def create_image(parameters, real):
        image, _ = parameters["TagSpecifications"]
        return real(TagSpecifications=[image])

    def taken(*_):
        raise refusal("InvalidInput", "Service role name has been taken in this account")

    def create_role(parameters, real):
        tap.answers["CreateServiceLinkedRole"] = taken
        return real()

    known = parsing.resource_class_from_type
    monkeypatch.setattr(
        parsing,
        "resource_class_from_type",
        lambda kind: FunctionUrl if kind == FunctionUrl.cloudformation_type() else known(kind),
    )
    monkeypatch.setattr(parsing, "get_references_from_template", json.dumps)
    tap.answers |= {"CreateImage": create_image, "CreateServiceLinkedRole": create_role}


class Rig:
    """Packaging has tests of its own, so here it gives a few bytes that follow `release`."""

    def __init__(self, monkeypatch, capsys, folder, github):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.github, self.folder, self.config = github, folder, folder / "config.toml"
        self.tap, self.account = Tap(monkeypatch), Account("runyard", REGION)
        self.release, self.quota = "1", 1000
        self.tap.answers["GetServiceQuota"] = lambda *_: {"Quota": {"Value": self.quota}}
        like_aws(monkeypatch, self.tap)
        for module in (formation, builder):
            monkeypatch.setattr(module, "POLL_S", 0.01)
        monkeypatch.setattr(archive, "lambda_zip", lambda sends_alerts: self._package())
        monkeypatch.setattr(archive, "instance_bundle", lambda arch: self._package())
        # Making a session and its clients takes longer than all that a command then does.
        monkeypatch.setattr("boto3.Session", lambda region_name: self)
        self.region_name = REGION
        (folder / "token").write_text(github.token)
        (folder / "setup.sh").write_text("dnf install -y make\n")

    def get_credentials(self):
        return object()

    def client(self, service, config=None):
        return self.account.client(service)

    def write(self, pools="[pools.build]", github='repos = ["acme/app"]\ntoken_file = "token"'):
        self.config.write_text(f'# mine\n[github]\nurl = "{self.github.url}"\n{github}\n{pools}\n')

    def run(self, *arguments, typed=""):
        return run_aws(self._monkeypatch, self._capsys, *arguments, "--config", self.config, typed=typed)

    def launch(self, tags):
        ec2, tags = self.client("ec2"), [{"Key": key, "Value": value} for key, value in tags.items()]
        return ec2.run_instances(
            ImageId=self.amazon_linux(),
            MinCount=1,
            MaxCount=1,
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
        )["Instances"][0]["InstanceId"]

    def amazon_linux(self):
        name = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
        return self.client("ssm").get_parameter(Name=name)["Parameter"]["Value"]

    def secrets(self):
        found = self.client("ssm").get_parameters_by_path(
            Path="/runyard", Recursive=True, WithDecryption=True
        )
        return {each["Name"].rpartition("/")[2]: each["Value"] for each in found["Parameters"]}

    def objects(self):
        """Whether each is to expire, by key."""
        s3, bucket = self.client("s3"), self.account.bucket
        keys = (each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"])
        return {key: bool(s3.get_object_tagging(Bucket=bucket, Key=key)["TagSet"]) for key in keys}

    def launch_template(self, pool="build"):
        return self.client("ec2").describe_launch_template_versions(
            LaunchTemplateName=f"runyard-{pool}", Versions=["$Latest"]
        )["LaunchTemplateVersions"][0]["LaunchTemplateData"]

    def _package(self):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as package:
            package.writestr(zipfile.ZipInfo("release"), self.release)
        return buffer.getvalue()
