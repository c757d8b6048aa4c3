import base64
import os
import tomllib
from importlib.metadata import version

from runyard.app.alerts.post import Delivery
from runyard.app.deploy import alert_urls
from runyard.aws.deployment import load_deployment
from runyard.aws.names import POOL_TAG, STACK_TAG
from runyard.aws.stack.network import find_network, route_cautions
from runyard.aws.table import Table
from runyard.config.load import load_settings
from tests.aws.stack.rig import URL, refusal

OURS = {STACK_TAG: "runyard", POOL_TAG: "build"}
READS = ("Describe", "Get", "List", "Head")


def changes(rig):
    made = {operation for _, operation, _ in rig.tap.calls if not operation.startswith(READS)}
    rig.tap.calls.clear()
    return made


def hooks(rig):
    return sorted(hook.scope or "app" for hook in rig.github.hooks() if hook.url == URL)


def test_a_stack_is_deployed_upgraded_and_destroyed_without_harm_to_what_runs(rig, aws):
    rig.write('[pools.build]\nsetup_script = "setup.sh"\nmonthly_budget_usd = 50\n[host]\nslots = 2')
    declined = rig.run("deploy", "--controller", "lambda", typed="n\n")
    assert (declined.code, changes(rig)) == (1, set())
    assert "$1,477.02" in declined.err  # 2 x 744 h x ($0.96 + $0.005 + $0.0018), 200 GB x $0.08, $22.42

    first = rig.run("deploy", "--controller", "lambda", typed="y\n")
    secrets, objects = rig.secrets(), rig.objects()
    deployment = load_deployment(rig.account)
    assert first.cautions == []
    assert secrets["github"] == rig.github.token
    assert [(hook.url, hook.secret) for hook in rig.github.hooks()] == [(URL, secrets["webhook"])]
    assert (deployment.serverless, deployment.webhook_url) == (True, URL)
    assert deployment.instance_role_id.startswith("AROA")
    assert deployment.version == version("runyard")  # as `doctor` compares it
    assert deployment.subnets["build"]
    assert deployment.offers == [["build", "linux", "self-hosted", "x64"]]
    assert first.json["alarm_topic"].endswith(":runyard-controller-down")
    assert tomllib.loads(deployment.config).keys() == {"github", "pools", "aws"}
    assert not any(word in deployment.config for word in ("_file", "setup.sh", rig.github.token))
    assert not any(secret in first.out + first.err for secret in secrets.values())
    assert rig.config.read_text().startswith("# mine")
    assert load_settings(rig.config).aws.serverless
    assert rig.tap.made("CreateServiceLinkedRole")
    script = base64.b64decode(rig.launch_template()["UserData"]).decode()
    assert sum(key in script for key in objects) == 2  # the bundle and the setup script

    busy, foreign = rig.launch(OURS), rig.launch({STACK_TAG: "other"})
    Table(rig.account).put("journal", "spend", "12.5")
    changes(rig)
    assert rig.run("deploy", "--yes").json["controller"] == "lambda"
    assert not changes(rig) & {"PutObject", "CopyObject", "PutParameter", "CreateStack", "DeleteStack"}

    rig.release = "2"
    assert rig.run("deploy", "--yes").code == 0
    script = base64.b64decode(rig.launch_template()["UserData"]).decode()
    expiring = {key for key, expires in rig.objects().items() if expires}
    assert len(expiring) == 2
    assert expiring < objects.keys()
    assert not any(key in script for key in expiring)
    assert load_deployment(rig.account) != deployment
    rig.release = "1"
    assert rig.run("deploy", "--yes").code == 0
    assert {key: rig.objects()[key] for key in objects} == objects  # back in use, so no longer expiring
    assert (rig.secrets(), hooks(rig), aws.living()) == (secrets, ["acme/app"], [busy, foreign])
    assert Table(rig.account).get("journal", "spend") == "12.5"

    changes(rig)
    for refused in (rig.run("deploy", "--yes", "--controller", "local"), rig.run("destroy")):
        assert refused.code == 1
        assert busy in refused.err
    rig.write('[pools.other]\n[aws]\ncontroller = "lambda"')
    assert rig.run("deploy", "--yes").code == 1
    assert changes(rig) == set()

    rig.write("", github="")  # what was made is found without the config's help, and with the stack's token
    assert rig.run("destroy", "--force").json["instances"] == [busy]
    assert (aws.living(), rig.secrets(), hooks(rig)) == ([foreign], {}, [])
    assert rig.client("s3").list_buckets()["Buckets"] == []
    assert rig.client("dynamodb").list_tables()["TableNames"] == []
    assert rig.run("destroy").json["existed"] is False


def test_a_gh_login_is_stored_only_with_consent_and_never_for_a_local_controller(rig, monkeypatch):
    gh = rig.folder / "gh"
    gh.write_text(f"#!/bin/sh\necho {rig.github.token}\n")
    gh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{rig.folder}{os.pathsep}{os.environ['PATH']}")
    rig.write(github='repos = ["acme/app"]')

    assert rig.run("deploy", "--yes", "--controller", "lambda").code == 1
    assert changes(rig) == set()
    assert rig.run("deploy", "--yes", "--controller", "lambda", typed="yes\n").code == 0
    assert rig.run("deploy", "--yes").code == 0
    with monkeypatch.context() as patch:
        patch.setenv("GITHUB_TOKEN", "ghp_revoked")
        assert rig.run("deploy", "--yes").code == 1
    secrets = rig.secrets()
    assert secrets["github"] == rig.github.token

    local = rig.run("deploy", "--yes", "--controller", "local").json
    assert local["controller_policy"].startswith("arn:aws:iam:")
    assert rig.secrets() == {"webhook": secrets["webhook"]}
    assert not load_settings(rig.config).aws.serverless
    assert load_deployment(rig.account).config == ""


def test_the_urls_of_alerts_are_checked_and_kept_as_a_secret_and_a_stores_url_stays_here(rig, monkeypatch):
    async def check(letters):  # Apprise is slow to start, and has tests of its own
        return [Delivery(each.line, "", "unknown" * ("json:" not in each.url)) for each in letters]

    monkeypatch.setattr(alert_urls, "post", check)
    store = '[store]\nurl = "postgresql://ci:hush@127.0.0.1:1/ci"'
    rig.write(f'[pools.build]\n[alerts]\nurls_file = "urls"\nqueue_stuck_s = 5\n{store}')
    for urls in ("nonsense://hush", "json://127.0.0.1:1/{{hush}}"):
        (rig.folder / "urls").write_text(urls)
        refused = rig.run("deploy", "--yes", "--controller", "lambda")
        assert (refused.code, "hush" in refused.err, changes(rig)) == (1, False, set())

    (rig.folder / "urls").write_bytes(b"\xef\xbb\xbf# ours\r\njson://127.0.0.1:1/hush # the team\r\n")
    assert rig.run("deploy", "--yes", "--controller", "lambda").code == 0
    assert rig.secrets()["alerts"] == "#\njson://127.0.0.1:1/hush"
    config = tomllib.loads(load_deployment(rig.account).config)
    assert (config["alerts"], config["store"]) == ({"queue_stuck_s": 5}, {})


def test_the_webhook_follows_the_config_and_a_refusal_says_what_to_do(rig, monkeypatch):
    for repo in ("jo/site", "jo/notes"):
        rig.github.add_repo(repo, org=False)
    rig.write(github='repos = ["acme/*", "acme/app", "jo/*"]\ntoken_file = "token"')
    assert rig.run("deploy", "--yes").cautions == ["webhook-per-repo"]
    assert hooks(rig) == ["acme", "jo/notes", "jo/site"]

    rig.write()
    (rig.folder / "token").write_text(rig.github.add_token({"metadata": "read"}))
    [caution] = rig.run("deploy", "--yes").json["cautions"]
    assert caution["code"] == "webhook-not-registered"
    assert all(word in caution["says"] for word in (URL, "acme/app", "/runyard/runyard/webhook"))
    assert hooks(rig) == ["acme", "jo/notes", "jo/site"]

    (rig.folder / "token").write_text(rig.github.token)
    assert rig.run("deploy", "--yes").cautions == []
    assert hooks(rig) == ["acme/app"]

    app = rig.github.add_app(["acme"], webhook_url=URL)
    (rig.folder / "app.pem").write_text(app.private_key)
    rig.write(github=f'repos = ["acme/app"]\napp = {{ id = {app.id}, private_key_file = "app.pem" }}')
    assert rig.run("deploy", "--yes", "--controller", "lambda").cautions == []
    assert hooks(rig) == ["app"]
    assert rig.secrets()["github"] == app.private_key.strip()
    assert rig.run("destroy").cautions == []
    assert hooks(rig) == []

    monkeypatch.setattr("tests.aws.stack.rig.URL", anew := "https://anew.lambda-url.invalid/")
    assert rig.run("deploy", "--yes", "--controller", "lambda").cautions == []
    assert [(hook.url, hook.secret) for hook in rig.github.hooks()] == [(anew, rig.secrets()["webhook"])]


def test_a_failed_stack_names_its_cause_and_can_be_deployed_again(rig):
    def rolled_back(parameters, real):
        answer = real()
        answer["Stacks"][0] |= {"StackStatus": statuses.pop(0) if statuses else "ROLLBACK_COMPLETE"}
        return answer

    def event(name, reason):
        failed = {"ResourceType": "T", "ResourceStatus": "CREATE_FAILED", "ResourceStatusReason": reason}
        return {"LogicalResourceId": name, **failed}

    def deleted(parameters, real):
        del rig.tap.answers["DescribeStacks"]
        return real()

    statuses = ["CREATE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS"]
    events = [event("Table", "Resource creation cancelled"), event("InstanceRole", "not iam:CreateRole")]
    rig.tap.answers |= {
        "DescribeStacks": rolled_back,
        "DescribeStackEvents": lambda *_: {"StackEvents": events},
        "DeleteStack": deleted,
    }
    rig.write()
    failed = rig.run("deploy", "--yes")
    assert failed.code == 1
    assert "InstanceRole (T): not iam:CreateRole" in failed.err
    assert "cancelled" not in failed.err
    assert hooks(rig) == []

    assert rig.run("deploy", "--yes").code == 0
    assert (len(rig.tap.made("CreateStack")), len(rig.tap.made("DeleteStack"))) == (2, 1)

    def unchanged(*_):
        raise refusal("ValidationError", "No updates are to be performed.")

    rig.tap.answers["UpdateStack"] = unchanged
    assert rig.run("deploy", "--yes").json["webhook_url"] == URL


def test_what_would_stop_launches_is_found_before_anything_changes(rig):
    ec2 = rig.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    apart = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    zone = ec2.describe_subnets(SubnetIds=[apart])["Subnets"][0]["AvailabilityZone"]
    twin = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.1.0/24", AvailabilityZone=zone)["Subnet"]["SubnetId"]
    usual = next(each["SubnetId"] for each in ec2.describe_subnets()["Subnets"] if each["DefaultForAz"])
    changes(rig)
    for line, named in (
        ('subnets = ["subnet-0bad"]', "subnet-0bad"),
        (f'subnets = ["{apart}", "{usual}"]', vpc),
        (f'subnets = ["{apart}", "{twin}"]', zone),
        ('image = "ami-0bad"', "ami-0bad"),
        (f'image = "{rig.amazon_linux()}"\ninstance_types = ["m7g.large"]', "arm64"),
        ('instance_types = ["m0z.large"]', "m0z.large"),
        ('setup_script = "gone.sh"', "gone.sh"),
    ):
        rig.write(f"[pools.build]\n{line}")
        refused = rig.run("deploy", "--yes")
        assert refused.code in (1, 2)
        assert named in refused.err
    assert changes(rig) == set()

    rig.quota = 5
    rig.tap.refuse("CreateServiceLinkedRole", "AccessDenied")
    rig.write(f'[pools.build]\nsubnets = ["{apart}"]\nmarket = "spot-then-on-demand"')
    deployed = rig.run("deploy", "--yes")
    assert deployed.cautions == ["quota-too-low", "quota-too-low", "no-way-out", "no-spot-role"]
    assert "--desired-value 32" in deployed.err
    assert "addresses" not in deployed.err
    [group] = ec2.describe_security_groups(GroupIds=rig.launch_template()["SecurityGroupIds"])[
        "SecurityGroups"
    ]
    assert (group["VpcId"], group["IpPermissions"]) == (vpc, [])

    def route_fixes():
        [pool] = load_settings(rig.config).aws.pools
        return [each.says for each in route_cautions(rig.account, pool, find_network(rig.account, pool))]

    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    ec2.associate_route_table(RouteTableId=table, SubnetId=apart)
    assert ["--map-public-ip-on-launch" in each for each in route_fixes()] == [True]
    ec2.modify_subnet_attribute(SubnetId=apart, MapPublicIpOnLaunch={"Value": True})
    assert route_fixes() == []


def test_a_stack_of_that_name_that_is_not_ours_is_left_alone(rig):
    body = '{"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}}'
    rig.client("cloudformation").create_stack(StackName="runyard", TemplateBody=body)
    rig.write()
    changes(rig)
    assert (rig.run("deploy", "--yes").code, rig.run("destroy", "--force").code) == (1, 1)
    assert changes(rig) == set()
