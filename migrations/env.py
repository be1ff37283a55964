"""Alembic's entry point. `runner.migrate` hands it a connection that is already in a transaction."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
