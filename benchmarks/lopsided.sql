-- The rows of lopsided.py, which explains them. {name}, {runs}, {others} and the middle are filled in there.
-- The columns that triggers keep are given too, as an update would leave dead rows for the first reader to pass.
SET LOCAL session_replication_role = replica;
SET LOCAL jit = off;

CREATE FUNCTION pg_temp.layers(count integer, filters integer) RETURNS TABLE (n integer, matches integer, at timestamptz)
LANGUAGE sql AS $$
    SELECT {middle} + step, ((1 << filters) * (count / 2 - abs(step))::bigint / (count / 2 + 1))::integer,
        timestamptz '{middle_time}' + step * interval '1 s'
    FROM generate_series(-count / 2, count / 2) step WHERE count > 0
$$;

CREATE TEMPORARY TABLE planned_runs ON COMMIT DROP AS
SELECT '{name}-ended-' || n AS run_id, n, at, 'COORDINATOR' AS policy, false AS is_other, NULL AS agent_id,
    CASE WHEN matches & 1 > 0 THEN 'FAILED' ELSE 'COMPLETED' END AS status,
    CASE WHEN matches & 4 > 0 THEN '{name}' ELSE '{name}-small-' || (matches & 2) || '-' || n / 2 END AS conversation_id,
    CASE WHEN matches & 6 > 0 THEN '{name}' ELSE 'tenant-' || n / 2 END AS tenant
FROM pg_temp.layers({runs}, 3)
UNION ALL
SELECT '{name}-other-' || n, n, at, CASE WHEN matches & 1 > 0 THEN 'USER' ELSE 'COORDINATOR' END, true,
    CASE WHEN matches & 1 > 0 THEN 'wanted' ELSE 'usual' END,
    CASE WHEN matches & 4 > 0 THEN 'PAUSED' ELSE 'RUNNING' END, '{name}-other-' || n,
    CASE WHEN matches & 2 > 0 THEN '{name}' ELSE 'tenant-' || n END
FROM pg_temp.layers({others}, 3)
UNION ALL VALUES
    ('{name}-past', 1, timestamptz '{middle_time}', 'COORDINATOR', false, NULL, 'CANCELLED', '{name}', '{name}'),
    ('{name}-live', 2 * {middle}, now(), 'COORDINATOR', false, NULL, 'RUNNING', '{name}', '{name}');

INSERT INTO agent_org_conversations (
    conversation_id, tenant, created_at, last_activity_at, labels, run_count, last_run_number, last_event_sequence,
    live_run_id, live_status, live_activity_at, idle_check_at
)
SELECT conversation_id, min(tenant), coalesce(min(at) FILTER (WHERE is_other), '{middle_time}'),
    coalesce(min(at) FILTER (WHERE is_live), '{middle_time}'),
    ARRAY[CASE WHEN min(policy) = 'USER' OR conversation_id = '{name}' THEN 'wanted' ELSE 'usual' END], count(*), max(n),
    CASE conversation_id WHEN '{name}' THEN 3 * {middle} ELSE 0 END,
    min(run_id) FILTER (WHERE is_live), min(status) FILTER (WHERE is_live), min(at) FILTER (WHERE is_live),
    CASE WHEN bool_or(is_other) THEN now() + interval '1 day' END
FROM planned_runs, LATERAL (SELECT status IN ('RUNNING', 'PAUSED')) AS run(is_live) GROUP BY conversation_id;
INSERT INTO agent_org_labels (label, created_at, conversation_id, tenant)
SELECT labels[1], created_at, conversation_id, tenant FROM agent_org_conversations WHERE starts_with(conversation_id, '{name}');
INSERT INTO agent_org_runs (
    run_id, conversation_id, tenant, number, status, approval_policy, created_at, updated_at, completed_at,
    originating_message_id
)
SELECT run_id, conversation_id, tenant, n, status, policy, at, at,
    CASE WHEN status NOT IN ('RUNNING', 'PAUSED') THEN at END, 'message-' || n
FROM planned_runs;

CREATE TEMPORARY TABLE planned_sessions ON COMMIT DROP AS
SELECT conversation_id AS session_id, conversation_id, run_id, 'COORDINATOR' AS role, 'coordinator' AS member_id,
    false AS replaced, 1 AS position, NULL AS agent_id
FROM planned_runs
UNION ALL
SELECT run_id || '-ann', conversation_id, run_id, 'WORKER', 'ann', false, 2 * {middle}, agent_id
FROM planned_runs WHERE is_other OR run_id = '{name}-live'
UNION ALL
SELECT '{name}-former-' || n, '{name}', '{name}-live', CASE n % 2 WHEN 0 THEN 'WORKER' ELSE 'SUBAGENT' END,
    CASE n % 2 WHEN 0 THEN 'ann' END, n % 2 = 0, n, NULL
FROM pg_temp.layers({others}, 0);
INSERT INTO agent_org_sessions (session_id, conversation_id, role, run_id, parent_session_id, agent_id)
SELECT DISTINCT conversation_id, conversation_id, 'COORDINATOR', NULL, NULL, NULL FROM planned_runs
UNION ALL
SELECT session_id, conversation_id, role, run_id, conversation_id, agent_id FROM planned_sessions WHERE role <> 'COORDINATOR'
UNION ALL
SELECT '{name}-unmapped-' || n, '{name}', NULL, NULL, '{name}-unmapped-' || n - 1, NULL FROM pg_temp.layers({others}, 0);
INSERT INTO agent_org_run_sessions (session_id, conversation_id, run_id, role, member_id, replaced, position)
SELECT session_id, conversation_id, run_id, role, member_id, replaced, position FROM planned_sessions;
SELECT setval(pg_get_serial_sequence('agent_org_' || name, 'position'), 3 * {middle})
FROM unnest('{{run_sessions, turns, messages, tasks, approvals, anomalies}}'::text[]) name;

-- The live Run's own past.
INSERT INTO agent_org_turns
    (session_id, turn_id, run_id, conversation_id, position, status, started_at, finished_at, claim_id, attempt)
SELECT CASE n % 2 WHEN 0 THEN '{name}' ELSE '{name}-live-ann' END, 'old-' || n, '{name}-live', '{name}', n, 'COMPLETED',
    at, at, '{name}-' || n, 1
FROM pg_temp.layers({others}, 0);
INSERT INTO agent_org_requests SELECT '{name}', '{name}-live', 'old-' || n, '' FROM pg_temp.layers({others}, 0);
INSERT INTO agent_org_approvals (run_id, approval_id, position, member_id, task_id, status, title, content)
SELECT '{name}-live', 'old-' || n, n, 'ann', 'revised', CASE matches WHEN 1 THEN 'SUPERSEDED' ELSE 'CHANGES_REQUESTED' END,
    'Plan', 'The plan'
FROM pg_temp.layers({others}, 1);

-- Both Runs have mail and Events. A Run View counts unread mail and tasks, so only the ended Run has many of those.
INSERT INTO agent_org_messages (run_id, message_id, position, sender, from_member_id, to_member_id, text, read_at)
SELECT run_id, 'old-' || n, n, 'MEMBER', CASE WHEN matches & 1 > 0 THEN 'coordinator' ELSE 'bob' END,
    CASE WHEN matches & 2 > 0 THEN 'ann' ELSE 'coordinator' END, 'Hello',
    CASE WHEN matches & 4 = 0 OR run_id = '{name}-live' THEN at END
FROM pg_temp.layers({others}, 3), unnest(ARRAY['{name}-past', '{name}-live']) run_id;
INSERT INTO agent_org_events (conversation_id, sequence, kind, created_at, actor, run_id)
SELECT '{name}', n + {middle} * (run_id = '{name}-live')::integer,
    CASE matches WHEN 1 THEN 'RUN_UPDATED' ELSE 'SESSION_MAPPED' END, at, 'system', run_id
FROM pg_temp.layers({others}, 1), unnest(ARRAY['{name}-past', '{name}-live']) run_id;
INSERT INTO agent_org_tasks (run_id, task_id, position, status, owner_member_id, subject)
SELECT '{name}-past', 'old-' || n, n, 'COMPLETED', CASE matches WHEN 1 THEN 'ann' ELSE 'bob' END, 'Write'
FROM pg_temp.layers(least({others}, 998), 1);

-- Each other live Run has a pending approval, a busy coordinator with mail, and a worker that is due or backing off.
INSERT INTO agent_org_approvals
    (run_id, approval_id, position, member_id, status, created_at, title, content, conversation_id, tenant, policy)
SELECT run_id, 'pending', n, 'ann', 'PENDING', at, 'Plan', 'The plan', conversation_id, tenant, policy
FROM planned_runs WHERE is_other;
INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, started_at, lease_expires_at)
SELECT conversation_id, 'busy', run_id, conversation_id, 'RUNNING', now(), now() + interval '1 day'
FROM planned_runs WHERE is_other;
INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text)
SELECT run_id, member_id, 'USER', member_id, 'Hello' FROM planned_runs, unnest('{{coordinator, ann}}'::text[]) member_id
WHERE is_other;
INSERT INTO agent_org_mailboxes (run_id, member_id, conversation_id, tenant, session_id, agent_id, for_root, busy, due_at)
SELECT run_id, member_id, conversation_id, tenant, CASE WHEN for_root THEN conversation_id ELSE run_id || '-ann' END,
    CASE WHEN NOT for_root THEN agent_id END, for_root, for_root,
    CASE WHEN status = 'PAUSED' THEN NULL WHEN n % 8 = 0 THEN now() + interval '1 day' ELSE at END
FROM planned_runs, (VALUES ('coordinator', true), ('ann', false)) AS member(member_id, for_root) WHERE is_other;

INSERT INTO agent_org_anomalies (anomaly_id, position, kind, conversation_id, session_ids, explanation, resolved_at)
SELECT '{name}-' || n, n, CASE WHEN matches & 1 > 0 THEN 'ORPHAN_WORKER' ELSE 'FOREIGN_TURN' END, '{name}-held-back-' || n,
    ARRAY['{name}-unmapped-' || n], 'Odd', CASE WHEN matches & 2 > 0 THEN at END
FROM pg_temp.layers({others}, 2);
INSERT INTO agent_org_tokens (secret_hash, name, role, maker_id, tenant, expires_at)
SELECT sha384(convert_to('{name}-' || n, 'UTF8')), 'visitor', 'reader', 'maker', '{name}', now() + interval '1 day'
FROM pg_temp.layers({others}, 0);
INSERT INTO agent_org_retired_ids SELECT agent_org_digest('run', '{name}-gone-' || n) FROM pg_temp.layers({others}, 0);
INSERT INTO agent_org_tombstones SELECT '{name}-gone-' || n, NULL, now() - interval '1 minute' FROM pg_temp.layers({others}, 0);

DROP FUNCTION pg_temp.layers
