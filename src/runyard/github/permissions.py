"""What a credential needs for each kind of call, as GitHub's settings pages name it."""

from typing import Literal

from runyard.core.jobs import is_repo

READ_ACTIONS = 'the repository permission "Actions: read" (classic token: repo)'
WRITE_ACTIONS = 'the repository permission "Actions: write" (classic token: repo)'
READ_CHECKS = 'the repository permission "Checks: read" (classic token: repo)'
READ_CONTENTS = 'the repository permission "Contents: read" (classic token: repo)'
READ_REPOS = 'the repository permission "Metadata: read" (classic token: repo)'


def for_runners(scope: str, access: Literal["read", "write"]) -> str:
    if is_repo(scope):
        return f'the repository permission "Administration: {access}" (classic token: repo, as an admin)'
    return f'the organisation permission "Self-hosted runners: {access}" (classic token: admin:org)'


def for_hooks(scope: str, access: Literal["read", "write"]) -> str:
    if is_repo(scope):
        return f'the repository permission "Webhooks: {access}" (classic token: repo, as an admin)'
    return f'the organisation permission "Webhooks: {access}" (classic token: admin:org_hook)'
