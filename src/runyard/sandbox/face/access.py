"""Who is calling, and what they may do."""

import secrets
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import Literal

import jwt

from runyard.sandbox.face import keys
from runyard.sandbox.model import Quota, Refused, Repo

Level = Literal["read", "write"]
Permissions = dict[str, Level]

ALL_PERMISSIONS: Permissions = {
    "actions": "write",
    "administration": "write",
    "checks": "read",
    "contents": "read",
    "repository_hooks": "write",
    "organization_hooks": "write",
    "organization_self_hosted_runners": "write",
}
USER = "sandbox-user"
MAX_JWT_LIFE_S = 600


class Forbidden(Refused):
    def __init__(self, token: "Token", accepted: str) -> None:
        by = "integration" if token.installation else "personal access token"
        super().__init__(403, f"Resource not accessible by {by}")
        self.accepted = accepted


@dataclass(slots=True)
class Installation:
    id: int
    app: "App"
    account: str
    quota: Quota = field(default_factory=Quota)


@dataclass(slots=True)
class App:
    id: int
    permissions: Permissions
    token_life_s: float
    repos: list[str] | None
    installations: dict[str, Installation] = field(default_factory=dict)  # by account, in lower case
    slug: str = "sandbox-app"
    owner: str = USER
    public: bool = True  # else it can be installed on its owner alone
    events: list[str] = field(default_factory=lambda: ["workflow_job", "workflow_run"])

    def installation_for(self, repo: Repo) -> Installation | None:
        chosen = self.repos is None or repo.name.lower() in map(str.lower, self.repos)
        return self.installations.get(repo.owner.lower()) if chosen else None

    @property
    def client_id(self) -> str:
        return f"Iv23sandbox{self.id}"


@dataclass(slots=True)
class Token:
    value: str
    login: str
    permissions: Permissions
    repos: list[str] | None = None  # names and "owner/*"; None is all
    expires_at: float = inf
    quota: Quota | None = field(default_factory=Quota)  # None: a runner's registration token
    installation: Installation | None = None

    def covers(self, repo: Repo) -> bool:
        return self.covers_owner(repo.owner) and (
            self.repos is None or repo.name.lower() in self.repos or f"{repo.owner.lower()}/*" in self.repos
        )

    def covers_owner(self, owner: str) -> bool:
        if self.installation and self.installation.account.lower() != owner.lower():
            return False
        return self.repos is None or any(name.startswith(f"{owner.lower()}/") for name in self.repos)

    def sees(self, repo: Repo) -> bool:
        return not repo.private or self.covers(repo)

    def require(self, covered: bool, permission: str, level: Level) -> None:
        if not covered or self.permissions.get(permission) not in (level, "write"):
            raise Forbidden(self, f"{permission}={level}")


class Access:
    def __init__(self) -> None:
        self.tokens: dict[str, Token] = {}
        self.apps: list[App] = []
        self.app_ids = count(7001)  # of Apps and installations
        self.app_codes: dict[str, App] = {}  # each good for one conversion of a manifest

    def issue(
        self,
        prefix: str,
        login: str,
        permissions: Permissions,
        repos: list[str] | None,
        expires_at: float = inf,
    ) -> Token:
        names = None if repos is None else [name.lower() for name in repos]
        token = Token(prefix + secrets.token_hex(18), login, permissions, names, expires_at)
        self.tokens[token.value] = token
        return token

    def install(self, app: App, account: str) -> None:
        app.installations.setdefault(account.lower(), Installation(next(self.app_ids), app, account))

    def token_of(self, authorization: str, now: float) -> Token:
        if not authorization:
            raise Refused(401, "Requires authentication")
        scheme, _, value = authorization.partition(" ")
        token = self.tokens.get(value)
        if token is None or now >= token.expires_at:
            raise Refused(401, "Bad credentials")
        if scheme.lower() not in (("bearer", "token") if token.quota else ("remoteauth",)):
            raise Refused(401, "Bad credentials")
        return token

    def app_of(self, authorization: str, now: float) -> App:
        try:
            claims = jwt.decode(
                authorization.partition(" ")[2],
                keys.private_key().public_key(),
                algorithms=["RS256"],
                options={"require": ["exp", "iat", "iss"], "verify_exp": False, "verify_iat": False},
            )
        except jwt.InvalidTokenError as error:
            raise Refused(401, "A JSON web token could not be decoded") from error
        if not claims["iat"] <= now < claims["exp"]:
            raise Refused(401, "'Issued at' must be in the past, and 'Expiration time' in the future")
        if claims["exp"] > now + MAX_JWT_LIFE_S:
            raise Refused(401, "'Expiration time' claim ('exp') is too far in the future")
        for app in self.apps:
            if str(claims["iss"]) in (str(app.id), app.client_id):
                return app
        raise Refused(404, "Integration not found")
