"""The import of an ORG2 `sessions.db`.

`source` copies one snapshot of the file, and `units` cuts that into Conversations. `reconciling` sets each beside
what the database holds, and has `conversations` or `orphans` turn it into a `Draft`. `importer` has `store` write
the drafts in batches.
"""
