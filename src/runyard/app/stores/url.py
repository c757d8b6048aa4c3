import re


def has_password(url: str) -> bool:
    return bool(re.search(r"://[^/@]*:[^/@]+@|[?&](ssl)?password=", url))
