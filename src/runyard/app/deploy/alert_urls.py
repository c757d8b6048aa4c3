"""Where a Lambda sends its alerts."""

import asyncio

from runyard.app.alerts.post import SETTING, CannotSend, post, read_destinations
from runyard.aws.account import AwsError
from runyard.config.settings import AlertSettings

MOST_BYTES = 8192  # of a parameter


def checked_urls(settings: AlertSettings) -> str | None:
    """Each on the line that it has in its file, since errors name only that. None is sent anything."""
    try:
        destinations = read_destinations(settings.urls_file)
    except CannotSend as error:
        raise AwsError(f"Nothing was changed: {error}.") from None
    urls = {each.line: each.url for each in destinations}
    text = "\n".join(urls.get(line, "#") for line in range(1, max(urls, default=0) + 1))
    if len(text.encode()) > MOST_BYTES or "{{" in text:
        raise AwsError(
            f"Nothing was changed: Parameter Store takes neither over {MOST_BYTES // 1024} KB nor '{{{{'. "
            f"Shorten {SETTING}, or write each {{ in it as %7B."
        )
    for each in asyncio.run(post(dict.fromkeys(destinations))):
        if each.error:
            raise AwsError(f"Nothing was changed. Line {each.line} of {settings.urls_file}: {each.error}.")
    return text or None
