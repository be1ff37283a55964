"""Tables, constraints and triggers."""

from pathlib import Path

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    folder = Path(__file__).parent
    script = "".join((folder / name).read_text("utf-8") for name in ("0001_tables.sql", "0001_triggers.sql"))
    # SQLAlchemy prepares what it runs, and a prepared statement cannot be a script.
    op.get_bind().connection.run_async(lambda connection: connection.execute(script))
