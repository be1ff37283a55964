"""The PostgreSQL that Runroster runs for itself when it is given no database."""
