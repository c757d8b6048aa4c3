"""REST: the files of a default branch."""

from base64 import encodebytes
from collections.abc import Callable
from hashlib import sha1

from runyard.sandbox.face.bodies import Json
from runyard.sandbox.face.gateway import Call, found, handlers

MOST_ENTRIES = 1000
MOST_INLINE_BYTES = 1024 * 1024


def contents(call: Call) -> Json | list[Json]:
    files, path = _files(call), call.request.path_params["path"].strip("/")
    if (content := files.get(path)) is not None:
        inline = (
            _encoded(content) if len(content) <= MOST_INLINE_BYTES else {"content": "", "encoding": "none"}
        )
        return _entry(call, path, content) | inline
    prefix = f"{path}/".lstrip("/")
    names = {each.removeprefix(prefix).partition("/")[0] for each in files if each.startswith(prefix)}
    listed = found(sorted(names)[:MOST_ENTRIES] or None)
    return [_entry(call, prefix + name, files.get(prefix + name)) for name in listed]


def blob(call: Call) -> Json:
    sha = call.request.path_params["file_sha"]
    content = found(next((each for each in _files(call).values() if _sha(each) == sha), None))
    return {
        "sha": sha,
        "node_id": sha,
        "size": len(content),
        "url": str(call.request.url),
        **_encoded(content),
    }


def _files(call: Call) -> dict[str, bytes]:
    return call.site.files[call.repo("contents")]


def _sha(content: bytes) -> str:
    return sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _encoded(content: bytes) -> Json:
    return {"content": encodebytes(content).decode(), "encoding": "base64"}  # with line breaks, as GitHub's


def _entry(call: Call, path: str, content: bytes | None) -> Json:
    """No content: a folder."""
    url = f"{call.site.bodies.api}/repos/{call.repo().name}/contents/{path}"
    return {
        "type": "dir" if content is None else "file",
        "name": path.rpartition("/")[2],
        "path": path,
        "size": len(content or b""),
        "sha": _sha(path.encode() if content is None else content),
        "url": url,
        **dict.fromkeys(["git_url", "html_url", "download_url"]),
        "_links": {"self": url, "git": None, "html": None},
    }


_ACTS: list[tuple[str, Callable[[Call], object], int]] = [
    ("GET {}/contents/{path}", contents, 200),
    ("GET {}/git/blobs/{file_sha}", blob, 200),
]

HANDLERS = handlers(_ACTS, "/repos/{owner}/{repo}")
