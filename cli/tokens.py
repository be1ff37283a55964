"""`runroster token`."""

import json

import click

from ..db import errors, times, values
from ..db.access import tokens
from ..db.actors import Scope
from ..db.enums import Role
from . import durations
from .columns import Columns
from .environment import with_database
from .terminal import moment, plain

_SCOPES = {"tenant": "tenant", "conversationId": "Conversation"}


def create(
    name: str, role: str, tenant: str | None, conversation_id: str | None, expires_in: str | None
) -> None:
    values.identifier(name, "NAME")
    if role.lower() not in list(Role):
        raise errors.invalid("--role", f"must be one of {', '.join(Role)}")
    if tenant is not None and conversation_id is not None:
        raise errors.invalid("--tenant", "cannot be combined with --conversation: a token has one scope")
    scope = None
    if tenant is not None:
        scope = Scope(values.identifier(tenant, "--tenant"), None)
    elif conversation_id is not None:
        scope = Scope(None, values.identifier(conversation_id, "--conversation"))
    seconds = None if expires_in is None else durations.seconds(expires_in, "--expires-in")
    click.echo(
        with_database(lambda database: tokens.create(database, name, Role(role.lower()), scope, seconds))
    )


def revoke(name: str) -> None:
    values.identifier(name, "NAME")
    with_database(lambda database: tokens.revoke(database, name))
    click.echo(f"Revoked {plain(name)}.")


def show(as_json: bool) -> None:
    """Those that `createToken` made are left out: they are many, short-lived and revoked by their id."""
    listed = [
        {
            "name": row["name"],
            "role": row["role"],
            "tenant": row["tenant"],
            "conversationId": row["conversation_id"],
        }
        | {
            "createdAt": _text(row["created_at"]),
            "expiresAt": _text(row["expires_at"]),
            "revokedAt": _text(row["revoked_at"]),
        }
        for row in with_database(lambda database: database.fetch(tokens.listing()))
    ]
    if as_json:
        click.echo(json.dumps(listed, indent=2))
    elif not listed:
        click.echo("There are no tokens. Make one with: runroster token create NAME --role ROLE")
    else:
        rows = []
        for token in listed:
            reach = next((f"{noun} {token[key]}" for key, noun in _SCOPES.items() if token[key]), "all")
            stamps = (token[key] for key in ("createdAt", "expiresAt", "revokedAt"))
            rows.append(
                [token["name"], token["role"], reach, *(moment(each) if each else "-" for each in stamps)]
            )
        Columns("Name", "Role", "Scope", "Created", "Expires", "Revoked").print(rows)


def _text(time: times.Time | None) -> str | None:
    return None if time is None else times.rfc3339(time)
