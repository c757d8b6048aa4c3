import time

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from runyard.store.writing import rebuild


def upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "runyard.store:migrations")
    command.upgrade(config, "head")
    rebuild(connection, time.time())
