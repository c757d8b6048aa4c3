"""Single values as people type them, made canonical. Each ValueError is a message for the user."""

import ipaddress
import re
from urllib.parse import urlsplit

from runyard.admission import HOST
from runyard.config.settings import Address
from runyard.core.pools import is_instance_id
from runyard.core.rules import Mode

MAX_NAME_LENGTH = 32  # GitHub allows a runner's name 64 characters, and a host's is only a part of it
MAX_LABEL_LENGTH = 256

_OWNER = r"[a-z0-9][a-z0-9_-]{0,99}"
_REPO = r"(?!\.\.?$)[a-z0-9._-]{1,100}"
_DNS_NAME = r"[a-z0-9_]([a-z0-9._-]{0,251}[a-z0-9])?"


def github_url(text: str) -> str:
    # The text is never quoted back: it may hold a password.
    form = 'must be the address of GitHub and no more, such as "https://github.com"'
    try:
        url = urlsplit(text.strip().lower())
        host, port = url.hostname or "", url.port
    except ValueError:
        raise ValueError(form) from None
    if url.scheme not in ("http", "https") or not _is_host(host) or port == 0:
        raise ValueError(form)
    if "@" in url.netloc or url.path.strip("/") or url.query or url.fragment:
        raise ValueError(f"{form}; leave out any login, owner, repository or /api/v3")
    if url.scheme == "http" and not _is_local(host):
        raise ValueError("must use https; http is only for localhost and loopback or private IP addresses")
    if site := re.fullmatch(r"(?:api|www)\.(github\.com|[^.]+\.ghe\.com)", host):
        host = site[1]
    netloc = f"[{host}]" if ":" in host else host
    if port not in (None, 443 if url.scheme == "https" else 80):
        netloc += f":{port}"
    return f"{url.scheme}://{netloc}"


def store_url(text: str) -> str:
    # The text is never quoted back: it may hold a password.
    scheme, found, rest = text.strip().partition("://")
    if not found or scheme.lower() not in ("postgresql", "postgres") or not rest.isprintable():
        raise ValueError('must be as in "postgresql://user@host/database"; leave it out for SQLite')
    return f"postgresql://{rest}"


def repo_or_wildcard(text: str, github: str | None) -> str:
    path = _path_on(github, text).removesuffix(".git")
    if not re.fullmatch(rf"{_OWNER}/({_REPO}|\*)", path):
        raise ValueError(f'{path!r} is not a repository; write "owner/name"')
    return path


def exact_repo(text: str, github: str | None) -> str:
    repo = repo_or_wildcard(text, github)
    if repo.endswith("/*"):
        raise ValueError(f'{repo!r} is a wildcard; name each repository here as "owner/name"')
    return repo


def org(text: str, github: str | None) -> str:
    path = _path_on(github, text).removeprefix("orgs/")
    if not re.fullmatch(_OWNER, path):
        raise ValueError(f'{path!r} is not an organisation; write its name alone, such as "acme"')
    return path


def address(written: object) -> Address:
    text = written.strip().lower() if isinstance(written, str) else ""
    parts = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]+)):([0-9]{1,5})", text)
    if not parts or not _is_host(parts[1] or parts[2]) or int(parts[3]) > 65535:
        raise ValueError(f'{written!r} is not host:port; write "127.0.0.1:7878" or "[::1]:7878"')
    return Address(parts[1] or parts[2], int(parts[3]))


def reachable_address(written: object) -> Address:
    """Port 0 if none is given."""
    text = written.strip().lower() if isinstance(written, str) else ""
    try:
        found = Address(text.strip("[]"), 0) if _is_host(text.strip("[]")) else address(text)
    except ValueError:
        raise ValueError(f'{written!r} is not host or host:port; write "ci.example.com:7879"') from None
    if (ip := _ip(found.host)) and ip.is_unspecified:
        raise ValueError(f"no machine can connect to {found.host}; write a name or address that agents reach")
    return found


def name(text: str) -> str:
    lowered = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", lowered) or len(lowered) > MAX_NAME_LENGTH:
        raise ValueError(
            f"{text!r} is not a usable name; use up to {MAX_NAME_LENGTH} letters, digits, '-', '_' and '.', "
            "starting with a letter or digit"
        )
    if is_instance_id(lowered):
        raise ValueError(f"{text!r} has the form of an EC2 instance's id, which is kept for pools")
    return lowered


def lane_name(text: str) -> str:
    if name(text) == HOST:
        raise ValueError(f"{HOST!r} stands for the whole machine; give the lane another name")
    return name(text)


def mode(written: object) -> Mode:
    if isinstance(written, str) and written.strip().lower() in tuple(Mode):
        return Mode(written.strip().lower())
    raise ValueError('must be "off", "observe" or "enforce"')


def label(text: str) -> str:
    lowered = text.strip().lower()
    if "," in lowered:
        raise ValueError(f'{text!r} has a comma; quote each label by itself, as in ["gpu", "large"]')
    if not 0 < len(lowered) <= MAX_LABEL_LENGTH or not lowered.isprintable():
        raise ValueError(f"{text!r} is not a label; use 1 to {MAX_LABEL_LENGTH} printable characters")
    return lowered


def runner_pattern(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError(f'{text!r} matches no runner; write a name or a pattern such as "ios-*"')
    return text.strip()


def user_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]*\$?", text):
        raise ValueError(f'{text!r} is not a user name; write a login such as "ci"')
    return text


def env_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("is not a variable name; use letters, digits and '_', and no digit first")
    return text


def env_value(text: str) -> str:
    if "\0" in text:
        raise ValueError("has a NUL character, which no variable can hold; remove it")
    return text


def app_id(written: object) -> str:
    if type(written) not in (int, str) or not re.fullmatch(r"[A-Za-z1-9][A-Za-z0-9._-]*", str(written)):
        raise ValueError("must be the App's id, such as 123456, or its client id in quotes")
    return str(written)


def _path_on(github: str | None, text: str) -> str:
    """A name, or the path of a pasted URL. `github` is None when that setting is itself wrong."""
    text = text.strip().lower()
    if pasted := re.fullmatch(r"(?:\w+://(?:[^/]*@)?([^/]*)/?|git@([^/:]+):)([^?#]*).*", text):
        site, text = (pasted[1] or pasted[2] or "").removeprefix("www."), pasted[3]
        if github and _without_port(site) != _without_port(urlsplit(github).netloc):
            raise ValueError(f"this address is on {site!r}, but github.url is {github}; change one of them")
    elif github:
        text = text.removeprefix(urlsplit(github).netloc + "/")
    return text.rstrip("/")


def _without_port(netloc: str) -> str:
    return re.sub(r":\d+$", "", netloc)


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_host(host: str) -> bool:
    is_name = re.fullmatch(_DNS_NAME, host) and not host.replace(".", "").isdigit()
    return bool(is_name or _ip(host))


def _is_local(host: str) -> bool:
    ip = _ip(host)
    if ip is None:
        return host == "localhost"
    return ip.is_private and not (ip.is_link_local or ip.is_unspecified)
