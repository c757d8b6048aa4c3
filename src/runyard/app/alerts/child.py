"""The process that `post` starts. It answers for each URL as soon as that is done."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from apprise import Apprise, NotifyFormat, NotifyType

_SEVERAL = re.compile(r"\s|[,;]\w+://")  # Apprise would take the rest for a part of the first


def _send(line: int, service: Any, message: dict[str, Any] | None) -> tuple[int, str, str]:
    if service is None:
        return line, "", "it is not a URL that Apprise knows; correct it, with one URL to a line"
    arrived = message is None or Apprise(service).notify(
        message["body"],
        message["title"],
        NotifyType.SUCCESS if message["is_good_news"] else NotifyType.WARNING,
        body_format=NotifyFormat.TEXT,
    )
    error = "" if arrived else "it refused the message, or could not be reached; check the URL"
    return line, str(service.service_name), error


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # whatever a plugin prints is no answer
    letters = [
        (line, None if _SEVERAL.search(url) else Apprise.instantiate(url), message)
        for line, url, message in json.load(sys.stdin)
    ]
    with ThreadPoolExecutor(len(letters)) as threads:
        for sent in as_completed([threads.submit(_send, *letter) for letter in letters]):
            print(json.dumps(sent.result()), file=answers, flush=True)


if __name__ == "__main__":
    main()
