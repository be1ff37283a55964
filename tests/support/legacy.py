"""Writing ORG2 `sessions.db` files, and importing them.

legacy.team("root", "r1", w1="writer")  # a root, a Run and a worker
legacy.turn("w1", "r1", status="running")
report = await legacy.load(database_url)
"""

import itertools
import json
import re
import sqlite3

from runroster.importer import importer, store

TIME = "2025-03-01T10:00:00+00:00"
LATER = "2025-03-01T11:00:00+00:00"

# The columns after a bar, and the last three tables, are those that older files lack.
TABLES = {
    "agent_org_runs": """id TEXT PRIMARY KEY, org_id TEXT, coordinator_agent_id TEXT, root_session_id TEXT,
        org_snapshot_json TEXT, entry_mode TEXT, status TEXT, work_item_id TEXT, project_slug TEXT,
        routine_fire_id TEXT, summary TEXT, last_error TEXT, created_at TEXT, updated_at TEXT, completed_at TEXT""",
    "agent_sessions": """session_id TEXT PRIMARY KEY, name TEXT DEFAULT '', status TEXT DEFAULT 'idle',
        created_at TEXT, updated_at TEXT
        | session_type TEXT DEFAULT 'agent', parent_session_id TEXT, agent_definition_id TEXT, org_member_id TEXT""",
    "session_turn_intents": """session_id TEXT, turn_intent_id TEXT, source TEXT, status TEXT, created_at TEXT,
        updated_at TEXT | org_run_id TEXT""",
    "agent_inbox": """id INTEGER PRIMARY KEY, org_run_id TEXT, recipient_agent_id TEXT, recipient_member_id TEXT,
        sender_agent_id TEXT, sender_member_id TEXT, payload_kind TEXT, payload_json TEXT, created_at TEXT,
        read_at TEXT | display_text TEXT""",
    "agent_org_tasks": """id TEXT, org_run_id TEXT, subject TEXT, description TEXT DEFAULT '', owner TEXT,
        status TEXT, created_at TEXT, updated_at TEXT
        | blocks_json TEXT DEFAULT '[]', blocked_by_json TEXT DEFAULT '[]', metadata_json TEXT""",
    "agent_inbox_delivery_resolutions": """inbox_id INTEGER PRIMARY KEY, org_run_id TEXT, resolution_kind TEXT,
        created_at TEXT""",
    "agent_org_plan_approvals": """approval_id TEXT PRIMARY KEY, org_run_id TEXT, source_task_id TEXT,
        source_member_id TEXT, policy TEXT, status TEXT, plan_title TEXT, plan_content TEXT, created_at TEXT,
        decision_by TEXT, feedback TEXT, resolved_at TEXT""",
    "code_sessions": """session_id TEXT PRIMARY KEY, created_at TEXT, api_key TEXT, parent_session_id TEXT,
        org_member_id TEXT""",
}


def snapshot(policy=None, **agent_by_member):
    """A roster in which each member is the child of the one before."""
    children = []
    for member, agent in reversed(agent_by_member.items()):
        children = [{"id": member, "name": member, "role": "", "agentId": agent, "children": children}]
    top = {"id": "org", "name": "Team", "role": "", "agentId": "lead", "children": children}
    return json.dumps(top | ({"planApprovalPolicy": policy} if policy else {}))


def left_behind(report):
    return {(table, reason.name): count for (table, reason), count in report.left_behind.items()}


def adjusted(report):
    return {kind.name: count for kind, count in report.adjusted.items()}


class File:
    """Each method adds one row, with sensible values for the columns that it is not given."""

    def __init__(self, path, *, old=False):
        self.path = path
        self.connection = sqlite3.connect(path)
        self.connection.execute("PRAGMA synchronous = OFF")
        self._numbers = itertools.count(1)
        for table, columns in list(TABLES.items())[: 5 if old else None]:
            columns = columns.partition("|")[0] if old else columns.replace("|", ",")
            self.connection.execute(f"CREATE TABLE {table} ({columns})")

    def close(self):
        self.connection.commit()
        self.connection.close()

    def execute(self, statement, *parameters):
        found = self.connection.execute(statement, parameters).fetchall()
        self.connection.commit()
        return found

    def save(self):
        self.connection.commit()
        return self.path

    async def load(self, database_url, *keep_live, dry_run=False, refresh=False):
        with importer.read(self.save(), keep_live, refresh) as job:
            return await job.run(database_url, dry_run)

    def _insert(self, table, columns, **defaults):
        row = {"created_at": TIME} | defaults | columns
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self.connection.execute(statement, list(row.values())).lastrowid

    def run(self, run_id, root, status="completed", **columns):
        self._insert(
            "agent_org_runs",
            columns,
            id=run_id,
            root_session_id=root,
            status=status,
            org_id="org",
            coordinator_agent_id="lead",
            entry_mode="standalone_session",
            updated_at=LATER,
            completed_at=None if status in ("starting", "running", "paused") else LATER,
        )

    def session(self, session_id, parent=None, member=None, agent=None, **columns):
        later = {"parent_session_id": parent, "org_member_id": member, "agent_definition_id": agent}
        given = {name: value for name, value in later.items() if value is not None}
        self._insert("agent_sessions", columns, session_id=session_id, updated_at=LATER, **given)

    def team(self, root, run_id, status="completed", **member_by_session):
        self.session(root)
        self.run(run_id, root, status)
        for session_id, member in member_by_session.items():
            self.session(session_id, root, member, f"{member}-agent")

    def add_exact_ownership(self):
        """The columns and the table of some development builds, less the keys, so that tests can break those."""
        if not self.execute("SELECT 1 FROM sqlite_master WHERE name = 'agent_org_run_sessions'"):
            self.execute("ALTER TABLE agent_org_runs ADD COLUMN continued_from_run_id TEXT")
            self.execute("ALTER TABLE agent_org_runs ADD COLUMN originating_message_id TEXT")
            self.execute(
                "CREATE TABLE agent_org_run_sessions (org_run_id, member_id, session_id, role, created_at)"
            )

    def mapping(self, run_id, member, session_id, role=None):
        self.add_exact_ownership()
        role = role or ("coordinator" if member == "coordinator" else "worker")
        ids = {"org_run_id": run_id, "member_id": member, "session_id": session_id}
        self._insert("agent_org_run_sessions", ids, role=role)

    def later_team(self, table, root):
        """A team in a table of a later ORG2."""
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} (id, root_session_id, created_at)")
        self._insert(table, {"id": f"team-of-{root}", "root_session_id": root})

    def code_session(self, session_id, parent=None, member=None):
        ids = {"session_id": session_id, "parent_session_id": parent, "org_member_id": member}
        self._insert("code_sessions", ids, api_key="never-read")

    def turn(self, session_id, run_id, status="completed", **columns):
        self._insert(
            "session_turn_intents",
            columns | ({"org_run_id": run_id} if run_id else {}),
            session_id=session_id,
            turn_intent_id=f"t{next(self._numbers)}",
            source="agent_org",
            status=status,
            updated_at=LATER,
        )

    def mail(self, run_id, to, text="Hello", **columns):
        """Returns its id."""
        return self._insert(
            "agent_inbox",
            columns,
            org_run_id=run_id,
            recipient_member_id=to,
            recipient_agent_id=f"{to}-agent",
            sender_agent_id="_user",
            payload_kind="plain",
            payload_json=json.dumps({"kind": "plain", "summary": "Note", "text": text}),
        )

    def resolution(self, inbox_id, run_id):
        ids = {"inbox_id": inbox_id, "org_run_id": run_id}
        self._insert("agent_inbox_delivery_resolutions", ids, resolution_kind="cancelled", created_at=LATER)

    def task(self, task_id, run_id, status="pending", **columns):
        ids = {"id": task_id, "org_run_id": run_id}
        self._insert(
            "agent_org_tasks", columns, **ids, subject=f"Do {task_id}", status=status, updated_at=LATER
        )

    def approval(self, approval_id, run_id, task_id, member, status="pending", **columns):
        self._insert(
            "agent_org_plan_approvals",
            columns,
            approval_id=approval_id,
            org_run_id=run_id,
            source_task_id=task_id,
            source_member_id=member,
            policy="coordinator",
            status=status,
            plan_title="Plan",
            plan_content="Steps",
        )


async def anomalies(api, resolved=False):
    query = """query($resolved: Boolean!) { anomalies(first: 100, resolved: $resolved) {
        nodes { anomalyId kind conversationId runIds sessionIds explanation } } }"""
    return (await api.query(query, resolved=resolved))["anomalies"]["nodes"]


async def follow(api, anomaly, name, **placeholders):
    """Runs the mutation as the explanation spells it."""
    call = re.search(rf"{name}\(input: .*?\}}\)", anomaly["explanation"])[0]
    for placeholder, value in placeholders.items():
        call = call.replace(placeholder, f'"{value}"')
    assert await api.query(f"mutation {{ {call} {{ changed }} }}") == {name: {"changed": True}}


async def history(sql):
    """The imported rows and the retired ids, less what depends on when and how often they were written."""
    names = {table.name for table in store.TABLES} - {"agent_org_events"} | {"agent_org_retired_ids"}
    query = "SELECT (to_jsonb(t) - $1::text[])::text FROM {} t ORDER BY 1"
    varying = ["position", "last_event_sequence", "last_activity_at", "idle_check_at"]
    # These mean nothing without a live Run.
    varying += ["live_activity_at", "live_subagents"]
    return {name: [row[0] for row in await sql.fetch(query.format(name), varying)] for name in names}
