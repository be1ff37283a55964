"""How the database is reached, read and written. It has no rule of its own about Runs."""
