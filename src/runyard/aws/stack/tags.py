from typing import Any

# Builders and what they make carry this in place of the stack's tag, so that no controller ends them.
BAKE_TAG = "runyard:bake"
BASE_TAG = "runyard:base"  # of a baked image: the pool's `image` before any bake; empty for Amazon Linux


def tags_of(resource: dict[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}


def as_tags(tags: dict[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]
