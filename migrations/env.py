"""Alembic's entry point. `runner.migrate` hands it a connection."""

from alembic import context

context.configure(**context.config.attributes)
with context.begin_transaction():
    context.run_migrations()
