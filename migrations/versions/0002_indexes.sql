-- On a database in use these are built concurrently, so each statement stands alone and makes one index.
-- A statement chooses an index by asking for its order, so no two may have the same one. That is what DESC is for.
-- And no index may serve a lookup by primary key, which is what `|| ''` and the predicates that are always true are
-- for. Some of these take the place of an index of revision 0001 that broke one of the two rules.

CREATE INDEX conversations_by_creation ON agent_org_conversations (created_at, (conversation_id || ''));
CREATE INDEX tenant_conversations_by_creation ON agent_org_conversations (tenant, created_at, conversation_id)
    WHERE tenant IS NOT NULL;
CREATE INDEX conversations_by_activity ON agent_org_conversations (last_activity_at, conversation_id)
    WHERE last_activity_at IS NOT NULL;
CREATE INDEX tenant_conversations_by_activity ON agent_org_conversations (tenant, last_activity_at, conversation_id)
    WHERE tenant IS NOT NULL;
CREATE INDEX live_runs_by_activity ON agent_org_conversations (live_status, live_activity_at, live_run_id)
    WHERE live_status IS NOT NULL;
CREATE INDEX tenant_live_runs_by_activity ON agent_org_conversations (tenant, live_status, live_activity_at, live_run_id)
    WHERE tenant IS NOT NULL AND live_status IS NOT NULL;
CREATE INDEX conversations_by_idle_check ON agent_org_conversations (idle_check_at) WHERE idle_check_at IS NOT NULL;
CREATE INDEX tenant_labels ON agent_org_labels (tenant, label, created_at, conversation_id) WHERE tenant IS NOT NULL;

CREATE INDEX runs_by_creation ON agent_org_runs (created_at, (run_id || ''));
CREATE INDEX runs_by_status_and_creation ON agent_org_runs (status, created_at, run_id) WHERE status IS NOT NULL;
CREATE INDEX tenant_runs_by_creation ON agent_org_runs (tenant DESC, created_at, run_id) WHERE tenant IS NOT NULL;
CREATE INDEX tenant_runs_by_status_and_creation ON agent_org_runs (tenant, status, created_at, run_id)
    WHERE tenant IS NOT NULL;
CREATE INDEX conversation_runs_by_creation ON agent_org_runs (conversation_id, status, created_at, run_id)
    WHERE status IS NOT NULL;
CREATE INDEX runs_by_end ON agent_org_runs (status, completed_at, run_id) WHERE completed_at IS NOT NULL;
CREATE INDEX tenant_runs_by_end ON agent_org_runs (tenant, status, completed_at, run_id)
    WHERE tenant IS NOT NULL AND completed_at IS NOT NULL;
CREATE INDEX conversation_runs_by_end ON agent_org_runs (conversation_id, status, completed_at, run_id)
    WHERE completed_at IS NOT NULL;

-- Invariant 3: no second Run for a worker or subagent.
CREATE UNIQUE INDEX one_run_for_a_worker
    ON agent_org_run_sessions (role, session_id, (CASE role WHEN 'COORDINATOR' THEN run_id ELSE '' END))
    WHERE role IS NOT NULL;
CREATE INDEX replaced_members_in_order ON agent_org_run_sessions (run_id, member_id, position) WHERE replaced;

CREATE INDEX session_turns_in_order ON agent_org_turns (session_id, position) WHERE position > 0;

-- A list of both read and unread mail merges the two halves of these.
CREATE INDEX messages_by_sender ON agent_org_messages (from_member_id DESC, run_id, (read_at IS NULL), position)
    WHERE from_member_id IS NOT NULL;
CREATE INDEX messages_by_pair ON agent_org_messages (from_member_id, run_id, to_member_id, (read_at IS NULL), position)
    WHERE from_member_id IS NOT NULL;
CREATE INDEX unread_messages_by_recipient ON agent_org_messages (to_member_id DESC, run_id, position)
    WHERE read_at IS NULL;
-- A notice's metadata says what it is about, always in the same words.
CREATE INDEX unread_notices ON agent_org_messages (run_id, to_member_id, hashtext(metadata))
    WHERE sender = 'SYSTEM' AND read_at IS NULL;

CREATE INDEX mailboxes_by_session ON agent_org_mailboxes (conversation_id, session_id);
-- These hold only the members that a claim could take, now or after their back-off.
CREATE INDEX due_mailboxes ON agent_org_mailboxes (for_root, due_at)
    WHERE due_at IS NOT NULL AND session_id IS NOT NULL AND NOT busy;
CREATE INDEX due_mailboxes_by_agent ON agent_org_mailboxes (agent_id, for_root, due_at)
    WHERE due_at IS NOT NULL AND session_id IS NOT NULL AND NOT busy AND agent_id IS NOT NULL;
CREATE INDEX tenant_due_mailboxes ON agent_org_mailboxes (tenant DESC, for_root, due_at)
    WHERE due_at IS NOT NULL AND session_id IS NOT NULL AND NOT busy AND tenant IS NOT NULL;
CREATE INDEX tenant_due_mailboxes_by_agent ON agent_org_mailboxes (tenant, agent_id, for_root, due_at)
    WHERE due_at IS NOT NULL AND session_id IS NOT NULL AND NOT busy AND tenant IS NOT NULL AND agent_id IS NOT NULL;

CREATE INDEX tasks_by_position ON agent_org_tasks (run_id, position) WHERE position > 0;
CREATE INDEX tasks_by_owner ON agent_org_tasks (run_id, owner_member_id, position) WHERE owner_member_id IS NOT NULL;

CREATE INDEX approvals_by_task ON agent_org_approvals (task_id, run_id, status) WHERE task_id IS NOT NULL;
CREATE INDEX pending_approvals ON agent_org_approvals (policy, created_at, position)
    WHERE status = 'PENDING' AND policy IS NOT NULL;
CREATE INDEX tenant_pending_approvals ON agent_org_approvals (tenant, policy, created_at, position)
    WHERE status = 'PENDING' AND tenant IS NOT NULL;
CREATE INDEX conversation_pending_approvals ON agent_org_approvals (conversation_id, policy, created_at, position)
    WHERE status = 'PENDING' AND conversation_id IS NOT NULL;

-- A list of all a Run's Events merges the kinds, which spares every write a second index.
CREATE INDEX run_events_by_kind ON agent_org_events (run_id, kind, sequence) WHERE run_id IS NOT NULL;

CREATE INDEX anomalies_of_kind ON agent_org_anomalies (kind, resolved, position) WHERE kind IS NOT NULL;
-- It has no order to be chosen by. So its predicate is one that opens no other index, as `NOT resolved` would.
-- With `fastupdate`, each search would also read all the entries that were added since the last vacuum.
CREATE INDEX unresolved_anomalies_by_session ON agent_org_anomalies USING gin (session_ids) WITH (fastupdate = off)
    WHERE resolved_at IS NULL;
