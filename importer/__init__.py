"""The import of an ORG2 `sessions.db`.

`source` copies one snapshot of the file, and `units` cuts that into Conversations. `conversations` and `orphans`
turn each into a `Draft` without touching a database, and `importer` has `store` write the drafts in batches.
"""
