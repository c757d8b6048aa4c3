"""The real scripts, each in a scratch root."""

import hashlib
import shutil
import subprocess
from dataclasses import replace

import pytest

from runyard.aws import user_data as scripts
from runyard.aws.user_data import Boot, Stored, bake_script, user_data
from runyard.core.hosts import RunnerPackage
from runyard.host.account import job_account
from runyard.host.installs import Installs
from runyard.host.layout import Layout
from runyard.sandbox import standin
from tests.support.aws import stock_image
from tests.support.instances import Instances, bare_boot, runner_tarball
from tests.support.instances_root import needs_scratch_root
from tests.support.waiting import until

# With a byte order mark and CRLF.
SETUP = b'\xef\xbb\xbf#!/bin/sh\r\necho "$(id -un) $RUNYARD_JOB_USER $RUNYARD_POOL" >>/root/set-up\r\n'


@pytest.fixture
def account(aws):
    return aws.bare_stack()


@pytest.fixture
def launch(aws, account, tmp_path):
    def start(script, image=None):
        number = len(instances.played)
        account.client("ec2").run_instances(
            ImageId=image or stock_image(), MinCount=1, MaxCount=1, UserData=script
        )
        return instances.nth(number)

    with Instances(tmp_path, aws) as instances:
        yield start


def fetches(instance):
    return [call.split()[0] for call in instance.calls if call.startswith(("dnf", "aws", "pip"))]


@pytest.mark.parametrize("render", [user_data, bake_script])
def test_a_script_fits_in_user_data_and_holds_no_token_and_nothing_for_cloudformation(render):
    runner = RunnerPackage("linux", "x64", "r.tar.gz", "https://example.test/r", "a" * 64, "download-token")
    stored = Stored("k" * 1024, "b" * 64)
    script = render(Boot("s" * 24, "ap-southeast-2", "b" * 63, "p" * 24, stored, stored, runner))
    assert len(script.encode()) < 16_384
    assert [text for text in ("download-token", "${", "{{") if text in script] == []


@needs_scratch_root
def test_a_baked_image_does_again_only_what_has_changed_since(account, launch, tmp_path):
    boot = bare_boot(account, "it's $(odd)", SETUP)
    tarball = runner_tarball(standin.install(tmp_path / "stand-in"), tmp_path)
    shutil.move(tarball, tarball := tmp_path / "shared" / tarball.name)
    sha256 = hashlib.sha256(tarball.read_bytes()).hexdigest()
    package = RunnerPackage("linux", "x64", tarball.name, tarball.as_uri(), sha256.upper())

    baker = launch(bake_script(replace(boot, runner=package))).await_console(scripts.BAKE_SUCCEEDED)
    assert fetches(baker) == ["dnf", "aws", "pip", "aws"]
    assert {"dnf", "git", "docker"} <= {*next(call for call in baker.calls if call.startswith("dnf")).split()}
    assert not baker.processes("runyard.app.instance.agent")
    assert baker.calls[-2:] == ["shutdown --poweroff +60", "sync "]
    until(lambda: not baker.processes("1200"), "its deadline to be called off")
    baker.cut_power()
    assert scripts.BAKE_FAILED not in baker.console
    assert "runner" in (baker.root / "etc/group").read_text().partition("docker:")[2].splitlines()[0]
    assert (baker.root / "etc/sudoers.d/runyard").read_text() == "runner ALL=(ALL) NOPASSWD:ALL\n"

    layout = Layout(baker.root / scripts.STATE_DIR.relative_to("/"), job_account("root"))
    installs = Installs(layout, None, {}, lambda _: None, lambda: None)
    installs.load()
    assert (installs.status.program, installs.status.not_ready) == (layout.installs / sha256, None)

    image = account.client("ec2").create_image(InstanceId=baker.id, Name="baked")["ImageId"]
    same = launch(user_data(boot), image).await_console("boot done")
    assert fetches(same) == []
    assert (same.root / "root/set-up").read_text() == "root runner it's $(odd)\n"
    same.cut_power()

    newer = launch(user_data(bare_boot(account, "big", SETUP, release="2")), image).await_console("boot done")
    assert fetches(newer) == ["aws", "pip"]
    if analyze := shutil.which("systemd-analyze"):
        assert_units_are_sound(analyze, newer, tmp_path)


def assert_units_are_sound(analyze, instance, folder):
    units = [*instance.root.glob("etc/systemd/system/runyard-*")]
    assert len(units) == 3
    for unit in units:
        (folder / unit.name).write_text(unit.read_text().replace("=/opt/", f"={instance.root}/opt/"))
    done = subprocess.run([analyze, "verify", *(folder / unit.name for unit in units)], capture_output=True)
    assert (done.returncode, b"runyard" in done.stderr) == (0, False), done.stderr


@needs_scratch_root
def test_a_boot_or_bake_that_fails_or_hangs_says_where_and_powers_off(account, launch, aws):
    sound = bare_boot(account, "big")
    tampered = launch(user_data(replace(sound, bundle=replace(sound.bundle, sha256="0" * 64))))
    failing = launch(bake_script(bare_boot(account, "big", b"echo no such package >&2; exit 3")))
    hanging = launch(user_data(replace(bare_boot(account, "big", b"echo stuck; sleep 1d"), deadline_s=1)))

    tampered.await_console(f"{scripts.BOOT_FAILED} in the step 'runyard'")
    assert "pip" not in fetches(tampered)
    failing.await_console(f"no such package\n{scripts.BAKE_FAILED} in the step 'setup': exit code 3")
    hanging.await_console("stuck").skip_sleep(301)
    hanging.await_console(f"{scripts.BOOT_FAILED} in the step 'setup'")

    assert len(aws.living()) == 3  # for the console to be read
    for instance in (tampered, failing, hanging):
        instance.skip_sleep(120)
    until(lambda: not aws.living(), "all three to power off")
    assert scripts.BAKE_SUCCEEDED not in failing.console
