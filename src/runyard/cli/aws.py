import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, complain, counted, report, say

if TYPE_CHECKING:
    from runyard.config.settings import Settings

app = App(name="aws", help="Deploy, bake for and destroy the stack that EC2 pools run in.")

Controller = Annotated[
    Literal["local", "lambda"] | None,
    Parameter(help="What drives the pools: `runyard up`, or the stack's Lambda. Default: aws.controller."),
]


@app.command
def template(*, controller: Controller = None, config: ConfigFile = None, json: Json = False) -> None:
    """Print the CloudFormation template, as JSON. Needs no credentials and no network."""
    from runyard.aws.stack.template import template

    settings = _with_pools(config)
    aws = replace(settings.aws, serverless=_is_serverless(settings, controller))
    say(*dumps(template(aws), indent=2).splitlines())


@app.command
def deploy(
    *,
    controller: Controller = None,
    yes: Annotated[bool, Parameter(help="Accept the cost without asking.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Make or update the stack, after showing the most that it can cost. Ends no job."""
    settings = _with_pools(config)
    with _on_aws():
        from runyard.app.deploy.deploying import deploy
        from runyard.app.deploy.dialogue import Dialogue

        dialogue = Dialogue(_teller(json), _agrees)
        deployed = deploy(settings, _is_serverless(settings, controller), not yes, dialogue)
    report(asdict(deployed), _deployed_lines, json)


@app.command
def bake(
    *,
    pool: Annotated[str | None, Parameter(help="Only this pool. Default: each in turn.")] = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Build an image with the runner and the setup script in it, so that instances start sooner."""
    settings = _with_pools(config)
    with _on_aws():
        from runyard.app.deploy.baking import bake

        baked = bake(settings, pool, _teller(json))
    report(asdict(baked), _baked_lines, json)


@app.command
def destroy(
    *,
    force: Annotated[bool, Parameter(help="End the instances too, killing their jobs.")] = False,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Delete the stack, with its records, webhook, secrets, bucket and baked images."""
    from runyard.config.load import load_settings

    settings = load_settings(config)
    with _on_aws():
        from runyard.app.deploy.destroying import destroy

        destroyed = destroy(settings, force, _teller(json))
    report(asdict(destroyed), _destroyed_lines, json)


def _with_pools(config: Path | None) -> "Settings":
    from runyard.config.load import load_settings
    from runyard.config.locate import default_config_file

    settings = load_settings(config)
    if not settings.aws.pools:
        file = settings.file or default_config_file()
        raise Failure(f"There is no pool. Add a line such as [pools.build] to {file}.", 2)
    return settings


def _is_serverless(settings: "Settings", controller: str | None) -> bool:
    return controller == "lambda" if controller else settings.aws.serverless


@contextmanager
def _on_aws() -> Iterator[None]:
    from runyard.aws.account import AWS_ERRORS, AwsError, code_of
    from runyard.github.errors import GitHubError

    try:
        yield
    except (AwsError, GitHubError) as error:
        raise Failure(str(error)) from None
    except AWS_ERRORS as error:
        fix = "Put that right" if code_of(error) else "Check the network and the AWS login (AWS_PROFILE)"
        raise Failure(f"AWS: {error}\n{fix}, then run this again: it is safe to repeat.") from None


def _teller(as_json: bool) -> Callable[[str], None]:
    return complain if as_json else lambda text: say(*text.split("\n"))


def _agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _caution_lines(document: Document) -> Iterator[str]:
    for caution in document["cautions"]:
        first, *rest = caution["says"].splitlines()
        yield from (f"! {first} [{caution['code']}]", *(f"  {line}" for line in rest))


def _deployed_lines(deployed: Document) -> Iterator[str]:
    yield f"Deployed {deployed['stack']} in {deployed['region']}."
    if deployed["webhooks"]:
        yield f"The webhook is registered on {', '.join(deployed['webhooks'])}."
    yield from _caution_lines(deployed)
    if policy := deployed["controller_policy"]:
        yield f"`runyard up` drives the pools. Attach this policy to its AWS credentials: {policy}"
    else:
        yield "The Lambda drives the pools. See `runyard status`, and deploy again after a config change."
        yield "To get an email if the Lambda stops working, run this once:"
        yield (
            f"  aws sns subscribe --region {deployed['region']} --topic-arn {deployed['alarm_topic']} "
            "--protocol email --notification-endpoint YOUR_ADDRESS"
        )


def _baked_lines(baked: Document) -> Iterator[str]:
    yield from (f"Set pools.{pool}.image to {image}." for pool, image in baked["images"].items())
    yield from _caution_lines(baked)
    yield "Run `runyard aws deploy` to have new instances boot it."


def _destroyed_lines(destroyed: Document) -> Iterator[str]:
    place = f"{destroyed['stack']} in {destroyed['region']}"
    gone = (
        f"{counted(len(destroyed['instances']), 'instance')} and {counted(len(destroyed['images']), 'image')}"
    )
    yield f"Destroyed {place}, with {gone}." if destroyed["existed"] else f"There is nothing of {place}."
    yield from _caution_lines(destroyed)
