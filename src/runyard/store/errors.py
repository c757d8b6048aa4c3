class StoreError(Exception):
    """The store cannot be opened or read. The message names the cause and the fix."""


class NoStore(StoreError):
    pass
