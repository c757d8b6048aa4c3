"""The user's config, less all that belongs to the user's machine."""

import tomlkit

from runyard.config.locate import read_document
from runyard.config.settings import Settings

_KEPT = ("github", "rules", "pools", "aws", "reruns", "costs", "store", "alerts", "tiers", "autoscale")


def lambda_config(settings: Settings) -> str:
    document = {key: table for key, table in read_document(settings.file).items() if key in _KEPT}
    github = document.get("github", {})
    for table, key in (
        (github, "token_file"),
        (github, "webhook_secret_file"),
        (github.get("app", {}), "private_key_file"),
        (document.get("alerts", {}), "urls_file"),
        (document.get("store", {}), "url"),  # which may hold a password
        *((pool, "setup_script") for pool in document["pools"].values()),
    ):
        table.pop(key, None)
    document.setdefault("aws", {})["controller"] = "lambda"
    return tomlkit.dumps(document, sort_keys=True)
