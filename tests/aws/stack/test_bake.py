from runyard.aws.names import FLEET_TAG, STACK_TAG
from runyard.aws.user_data import BAKE_FAILED, BAKE_SUCCEEDED
from runyard.config.load import load_settings
from tests.aws.stack.rig import refusal


def image_of(rig):
    return load_settings(rig.config).aws.pools[0].image


def test_each_bake_starts_from_the_base_and_leaves_only_an_image(rig, aws):
    def console(*pages):
        """The last page stays."""
        left = [*pages]
        rig.tap.answers["GetConsoleOutput"] = lambda *_: {"Output": left.pop(0) if left[1:] else left[0]}

    def interrupted(*_):
        raise KeyboardInterrupt

    def in_the_second_zone(parameters, real):
        if len(rig.tap.made("RunInstances")) == 1:
            raise refusal("Unsupported")
        return real()

    def ours():
        return {each["ImageId"] for each in rig.client("ec2").describe_images(Owners=["self"])["Images"]}

    rig.write('[pools.Build]\nsetup_script = "setup.sh"')
    rig.github.offer_download(rig.folder / "setup.sh", "2.330.0")
    assert "aws deploy" in rig.run("bake").err
    assert rig.run("deploy", "--yes").code == 0
    assert rig.run("bake", "--pool", "nope").code == 1

    rig.tap.answers["RunInstances"] = in_the_second_zone
    console("", f"No match for argument: mkae\x1b[2J\n{BAKE_FAILED} in the step 'setup'")
    failed = rig.run("bake")
    assert failed.code == 1
    assert "mkae?[2J" in failed.err
    rig.tap.answers["GetConsoleOutput"] = interrupted
    assert rig.run("bake").code == 130
    assert (len(aws.instances()), aws.living(), image_of(rig), ours()) == (2, [], None, set())

    console("installing", BAKE_SUCCEEDED)
    first = rig.run("bake").json["images"]["build"]
    assert image_of(rig) == first
    assert rig.run("deploy", "--yes").code == 0
    assert rig.launch_template()["ImageId"] == first
    second = rig.run("bake", "--pool", "build").json["images"]["build"]
    assert (image_of(rig), ours(), aws.living()) == (second, {first, second}, [])

    launch = rig.tap.made("RunInstances")[-1]
    tags = {tag["Key"] for each in launch["TagSpecifications"] for tag in each["Tags"]}
    assert launch["ImageId"] == rig.amazon_linux()
    assert launch["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert not tags & {STACK_TAG, FLEET_TAG}
    assert "2.330.0" in launch["UserData"]
    assert sum(key in launch["UserData"] for key in rig.objects()) == 2

    assert rig.run("deploy", "--yes").code == 0
    assert ours() == {second}
    assert rig.run("destroy").json["images"] == [second]
    assert (ours(), image_of(rig)) == (set(), None)
    assert len(rig.tap.made("DeleteSnapshot")) == 2
