"""Proof that a delivery is GitHub's. It imports next to nothing, for a Lambda's cold start."""

import hmac


def signed(secret: bytes, body: bytes, header: str | None) -> bool:
    """`header` is X-Hub-Signature-256."""
    expected = "sha256=" + hmac.digest(secret, body, "sha256").hex()
    return header is not None and header.isascii() and hmac.compare_digest(header, expected)
