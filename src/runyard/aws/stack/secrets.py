"""The stack's secrets. CloudFormation cannot make a SecureString, so they live beside it."""

from runyard.aws.account import AWS_ERRORS, Account, code_of

GITHUB, WEBHOOK, ALERTS = "github", "webhook", "alerts"


def read_secret(account: Account, name: str) -> str | None:
    try:
        found = account.client("ssm").get_parameter(Name=account.names.secret(name), WithDecryption=True)
    except AWS_ERRORS as error:
        if code_of(error) == "ParameterNotFound":
            return None
        raise
    value: str = found["Parameter"]["Value"]
    return value


def set_secret(account: Account, name: str, value: str | None) -> None:
    """None deletes it."""
    if read_secret(account, name) == value:
        return
    ssm, path = account.client("ssm"), account.names.secret(name)
    if value is None:
        ssm.delete_parameter(Name=path)
    else:  # the paid tier only for one over 4 KB
        ssm.put_parameter(
            Name=path, Value=value, Type="SecureString", Tier="Intelligent-Tiering", Overwrite=True
        )
