"""Who owns and who may use Runroster's objects. A restore drops them, and has to put this back."""

import asyncpg

# Every table, sequence and function of ours on the search path, with its owner and one entry for each
# privilege. An object that was never granted has no list of its own, and stands under PostgreSQL's default.
_OBJECTS = """
SELECT kind, name, relation, owner, (
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'column_name', column_name, 'privilege', privilege_type, 'is_grantable', is_grantable,
        'grantee', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)), '[]')
    FROM (
        SELECT NULL::name AS column_name, acl
        UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = relation AND NOT attisdropped
    ) AS lists, aclexplode(lists.acl)
) AS grants
FROM (
    SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, quote_ident(relname), oid,
        relowner::regrole::text,
        coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner))
    FROM pg_class WHERE relkind IN ('r', 'S') AND starts_with(relname, 'agent_org_') AND pg_table_is_visible(oid)
    UNION ALL
    SELECT 'FUNCTION', format('%I(%s)', proname, oidvectortypes(proargtypes)), NULL,
        proowner::regrole::text, coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc WHERE starts_with(proname, 'agent_org_') AND pg_function_is_visible(oid)
) AS objects (kind, name, relation, owner, acl)
"""
_PUT_BACK = """
DO $$
DECLARE
    object record;
    entry record;
BEGIN
    FOR object IN
        SELECT present.*, former.owner AS former_owner, former.grants AS former_grants
        FROM ({objects}) AS present
        JOIN jsonb_to_recordset(convert_from(decode('{former}', 'hex'), 'UTF8')::jsonb)
            AS former (kind text, name text, owner text, grants jsonb) USING (kind, name)
        WHERE (present.owner, present.grants) <> (former.owner, former.grants)
    LOOP
        -- ALTER DEFAULT PRIVILEGES may have given the new object more than the old one had.
        FOR entry IN SELECT DISTINCT grantee FROM jsonb_to_recordset(object.grants) AS (grantee text)
            WHERE grantee <> object.owner
        LOOP
            EXECUTE format('REVOKE ALL ON %s %s FROM %s CASCADE', object.kind, object.name, entry.grantee);
        END LOOP;
        FOR entry IN SELECT * FROM jsonb_to_recordset(object.former_grants)
            AS (column_name name, privilege text, is_grantable boolean, grantee text)
            WHERE column_name IS NULL
                OR column_name IN (SELECT attname FROM pg_attribute WHERE attrelid = object.relation)
        LOOP
            EXECUTE format(
                'GRANT %s %s ON %s %s TO %s %s', entry.privilege, '(' || quote_ident(entry.column_name) || ')',
                object.kind, object.name, entry.grantee, CASE WHEN entry.is_grantable THEN 'WITH GRANT OPTION' END);
        END LOOP;
        -- A sequence follows its table.
        IF object.kind <> 'SEQUENCE' AND object.owner <> object.former_owner THEN
            BEGIN
                EXECUTE format('ALTER %s %s OWNER TO %s', object.kind, object.name, object.former_owner);
            EXCEPTION WHEN insufficient_privilege THEN
                -- The former owner has just been granted all that it could do with the object's contents.
                NULL;
            END;
        END IF;
    END LOOP;
END $$;
"""


async def script_to_put_back(connection: asyncpg.Connection) -> str:
    """SQL that gives the objects of the same names their owners and privileges as they are now."""
    former = await connection.fetchval(
        f"SELECT coalesce(jsonb_agg(one), '[]')::text FROM ({_OBJECTS}) AS one"
    )
    # In hexadecimal, no role's name can end a quotation or be taken for one of psql's commands.
    return _PUT_BACK.format(objects=_OBJECTS, former=str(former).encode().hex())
