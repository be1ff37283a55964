"""The lists across Conversations, as some token sees them with some filters, and the columns that serve them."""

from .moves import LABELS
from .readings import text_of
from .signing import TENANTS
from .state import LIVE

_QUERY = """
query(
  $sessionIds: [String!]!, $tenant: String, $label: String, $status: [RunStatus!], $policy: ApprovalPolicy,
  $conversationOrder: ConversationOrder!, $runOrder: RunOrder!, $since: DateTime, $until: DateTime
) {
  sessions(sessionIds: $sessionIds) { sessionId }
  conversations(tenant: $tenant, label: $label, orderBy: $conversationOrder, since: $since, until: $until) {
    nodes { conversationId }
  }
  runs(first: 100, tenant: $tenant, status: $status, orderBy: $runOrder, since: $since, until: $until) {
    nodes { runId }
  }
  pendingApprovals(first: 100, tenant: $tenant, policy: $policy) { nodes { approvalId run { runId } } }
}
"""

# For each table, its rows whose columns that repeat a fact differ from that fact.
_DERIVED = {
    "conversations": """
        SELECT conversation_id FROM agent_org_conversations own
        LEFT JOIN (SELECT * FROM agent_org_runs WHERE completed_at IS NULL) run USING (conversation_id)
        WHERE (live_run_id, live_status) IS DISTINCT FROM (run_id, status)
            OR run_id IS NOT NULL AND live_subagents
                <> (SELECT count(*) FROM agent_org_run_sessions WHERE run_id = run.run_id AND role = 'SUBAGENT')""",
    "runs": """
        SELECT run_id FROM agent_org_runs run JOIN agent_org_conversations own USING (conversation_id)
        WHERE run.tenant IS DISTINCT FROM own.tenant""",
    "labels": """
        SELECT concat(stored, derived) FROM (
            SELECT (label, conversation_id, tenant)::text FROM agent_org_labels
        ) a (stored) FULL JOIN (
            SELECT (label, conversation_id, tenant)::text FROM agent_org_conversations, unnest(labels) label
        ) b (derived) ON stored = derived WHERE stored IS NULL OR derived IS NULL""",
    "approvals": """
        SELECT approval_id FROM agent_org_approvals own JOIN agent_org_runs run USING (run_id)
        WHERE own.status = 'PENDING' AND (own.conversation_id, own.tenant, own.policy)
            IS DISTINCT FROM (run.conversation_id, run.tenant, run.approval_policy)""",
    "mailboxes": """
        SELECT concat(stored, derived) FROM (
            SELECT (run_id, member_id, conversation_id, tenant, session_id, agent_id, for_root, busy)::text
            FROM agent_org_mailboxes
        ) a (stored) FULL JOIN (
            SELECT (run.run_id, member_id, run.conversation_id, tenant, session_id, agent_id,
                member.role = 'COORDINATOR',
                session_id IN (SELECT session_id FROM agent_org_turns WHERE status IN ('QUEUED', 'RUNNING')))::text
            FROM agent_org_runs run JOIN agent_org_run_sessions member USING (run_id)
            JOIN agent_org_sessions USING (session_id)
            WHERE completed_at IS NULL AND NOT replaced AND (run.run_id, member_id)
                IN (SELECT run_id, to_member_id FROM agent_org_messages WHERE read_at IS NULL)
        ) b (derived) ON stored = derived WHERE stored IS NULL OR derived IS NULL""",
}
_WRONG_ROWS = " UNION ALL ".join(
    f"SELECT '{table}', * FROM ({query}) wrong" for table, query in _DERIVED.items()
)


async def compare_columns(product):
    assert [tuple(row) for row in await product.sql.fetch(_WRONG_ROWS)] == []


def _draw_filters(random, times):
    def maybe(*values, probability=0.35):
        return random.choice(values) if values and random.random() < probability else None

    by_activity = random.random() < 0.5
    return {
        "tenant": maybe(*TENANTS),
        "label": None if by_activity else maybe(*LABELS),
        "status": maybe(list(LIVE), ["RUNNING", "CANCELLED"], ["PAUSED", "FAILED", "COMPLETED"]),
        "policy": maybe("USER", "COORDINATOR"),
        "conversationOrder": "ACTIVITY" if by_activity else "CREATED",
        "runOrder": random.choice(["CREATED", "ENDED", "ACTIVITY"]),
        # The time of a row, to try the bounds themselves.
        "since": maybe(*times, probability=0.2),
        "until": maybe(*times, probability=0.2),
    }


async def compare_lists(product, world, random, activity):
    """`activity` has the `lastActivityAt` of each Conversation and Run, by id."""
    token = random.choice([each for each in world.tokens if each.is_valid(world.clock) and not each.turn])
    ends = [text_of(run.status_changed_at) for run in world.runs.values()]
    filters = _draw_filters(random, [*activity.values(), *ends])
    data = await product.read(token, _QUERY, sessionIds=list(world.sessions), **filters)

    def is_listed(conversation):
        return token.reaches(conversation) and filters["tenant"] in (None, conversation.tenant)

    def newest_first(items, order):
        times = {
            "CREATED": lambda each: text_of(each.created_at),
            "ENDED": lambda run: not run.live and text_of(run.status_changed_at),
            "ACTIVITY": lambda each: getattr(each, "live", True) and activity[each.id],
        }
        timed = [(time, each.id) for each in items if (time := times[order](each))]
        since, until = filters["since"] or "", filters["until"] or "9999"
        return [key for time, key in sorted(timed, reverse=True) if since <= time < until]

    conversations = [each for each in world.conversations.values() if is_listed(each)]
    runs = [run for run in world.runs.values() if is_listed(run.conversation)]
    approvals = [
        (run, each)
        for run in runs
        if filters["policy"] in (None, run.policy)
        for each in run.pending_approvals
    ]
    assert {
        "sessions": [each["sessionId"] for each in data["sessions"] if each],
        "conversations": [each["conversationId"] for each in data["conversations"]["nodes"]],
        "runs": [each["runId"] for each in data["runs"]["nodes"]],
        "approvals": [
            (each["run"]["runId"], each["approvalId"]) for each in data["pendingApprovals"]["nodes"]
        ],
    } == {
        "sessions": [key for key, session in world.sessions.items() if token.reaches(session.conversation)],
        "conversations": newest_first(
            [each for each in conversations if filters["label"] in (None, *each.labels)],
            filters["conversationOrder"],
        ),
        "runs": newest_first(
            [run for run in runs if not filters["status"] or run.status in filters["status"]],
            filters["runOrder"],
        ),
        "approvals": [
            (run.id, each.id) for run, each in sorted(approvals, key=lambda pair: pair[1].asked_at)
        ],
    }, f"as {token.name} with {filters}"
