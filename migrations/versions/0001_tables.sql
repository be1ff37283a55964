-- Callers' ids are the keys. They compare bytewise (COLLATE "C"), so no locale upgrade can reorder an index.
-- Metadata is JSON kept as text, because jsonb would rewrite numbers and reorder keys.
-- An index predicate that every row meets (`position > 0`, `IS NOT NULL` on a required column) keeps the index from
-- queries that do not imply it. Going by averages, the planner would as soon scan all of one parent's rows, or all
-- of a partial index that is empty for now, as probe for one row.
-- input_hash is the fingerprint of the input that created a row, by which a retry is recognised.

CREATE TABLE agent_org_sessions (
    session_id text COLLATE "C" CONSTRAINT session_id_is_global PRIMARY KEY,
    -- Null only for a legacy orphan.
    conversation_id text COLLATE "C",
    -- Null while a legacy Session is unmapped.
    role text CONSTRAINT session_role_is_known CHECK (role IN ('COORDINATOR', 'WORKER', 'SUBAGENT')),
    -- The Run of a worker or subagent. Foreign keys tie it, and the role, to the mapping.
    run_id text COLLATE "C",
    -- No foreign key: a deleted parent's id is retired, so a dangling id can never come to name another Session.
    parent_session_id text COLLATE "C",
    -- The legacy parent was missing at import. Its id is not kept here, as it may be taken later.
    parent_missing boolean NOT NULL DEFAULT false,
    -- Legacy Turns contradict what the parent walk would answer.
    ambiguous boolean NOT NULL DEFAULT false,
    agent_id text,
    title text,
    metadata text NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    input_hash bytea,
    CONSTRAINT sessions_by_conversation UNIQUE (conversation_id, session_id, role),
    -- Invariant 3: no worker or subagent without a Run.
    CONSTRAINT worker_has_a_run CHECK ((run_id IS NOT NULL) = coalesce(role IN ('WORKER', 'SUBAGENT'), false)),
    -- Invariant 3: the root coordinates, and no other Session does.
    CONSTRAINT only_the_root_coordinates
        CHECK (coalesce(role = 'COORDINATOR', false) = coalesce(session_id = conversation_id, false))
);
-- Beside the primary key, as for Runs: a probe touches one index page, which takes a quarter off finding an owner.
CREATE INDEX sessions_by_id ON agent_org_sessions USING hash (session_id);
CREATE INDEX unmapped_sessions_by_parent ON agent_org_sessions (parent_session_id)
    WHERE role IS NULL AND parent_session_id IS NOT NULL;

CREATE TABLE agent_org_conversations (
    conversation_id text COLLATE "C" PRIMARY KEY
        CONSTRAINT conversation_has_a_root REFERENCES agent_org_sessions DEFERRABLE,
    title text,
    labels text[] NOT NULL DEFAULT '{}',
    metadata text NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    last_run_number integer NOT NULL DEFAULT 0,
    run_count integer NOT NULL DEFAULT 0,
    last_event_sequence integer NOT NULL DEFAULT 0,
    -- The Run that the root had at import, if it had exactly one. It may since have been deleted.
    legacy_run_id text COLLATE "C",
    -- Legacy Turns show that the root had Runs which its file no longer held.
    lost_runs boolean NOT NULL DEFAULT false,
    -- The fingerprint of the legacy rows that this Conversation was imported from.
    source_hash bytea,
    input_hash bytea
) WITH (fillfactor = 80);
CREATE INDEX conversations_by_age ON agent_org_conversations (created_at, conversation_id);
-- Through its coordinator mapping, this also holds a Run to its Conversation.
ALTER TABLE agent_org_sessions ADD CONSTRAINT session_has_a_conversation FOREIGN KEY (conversation_id)
    REFERENCES agent_org_conversations DEFERRABLE INITIALLY DEFERRED;

-- Conversations by label, newest first. A trigger keeps it equal to the labels column.
CREATE TABLE agent_org_labels (
    label text COLLATE "C",
    created_at timestamptz,
    conversation_id text COLLATE "C",
    PRIMARY KEY (label, created_at, conversation_id)
);

CREATE TABLE agent_org_runs (
    run_id text COLLATE "C" CONSTRAINT run_id_is_global PRIMARY KEY,
    conversation_id text COLLATE "C" NOT NULL,
    number integer NOT NULL CONSTRAINT run_numbers_start_at_one CHECK (number >= 1),
    status text COLLATE "C" NOT NULL CONSTRAINT run_status_is_known
        CHECK (status IN ('STARTING', 'RUNNING', 'PAUSED', 'COMPLETED', 'FAILED', 'CANCELLED', 'ABANDONED')),
    paused_by text CONSTRAINT pause_cause_is_known CHECK (paused_by IN ('USER', 'COORDINATOR', 'RECOVERY')),
    approval_policy text NOT NULL DEFAULT 'COORDINATOR' CONSTRAINT approval_policy_is_known
        CHECK (approval_policy IN ('COORDINATOR', 'USER', 'AUTOMATIC')),
    continued_from_run_id text COLLATE "C",
    originating_message_id text COLLATE "C",
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    completed_at timestamptz,
    goal text,
    summary text,
    end_reason text,
    metadata text NOT NULL DEFAULT '{}',
    input_hash bytea,
    CONSTRAINT runs_with_conversation UNIQUE (run_id, conversation_id),
    CONSTRAINT pause_cause_only_while_paused CHECK (paused_by IS NULL OR status = 'PAUSED'),
    -- Invariant 2: no terminal Run without completed_at, and no live one with it.
    CONSTRAINT completed_at_exactly_when_terminal
        CHECK ((completed_at IS NULL) = (status IN ('STARTING', 'RUNNING', 'PAUSED'))),
    -- Invariant 7: no lineage across Conversations.
    CONSTRAINT lineage_stays_in_conversation FOREIGN KEY (continued_from_run_id, conversation_id)
        REFERENCES agent_org_runs (run_id, conversation_id) ON DELETE SET NULL (continued_from_run_id)
);
-- Invariant 1: no second live Run in a Conversation.
CREATE UNIQUE INDEX one_live_run_per_conversation ON agent_org_runs (conversation_id)
    WHERE completed_at IS NULL AND conversation_id IS NOT NULL;
-- Invariant 8: no two Runs of a Conversation from one message.
CREATE UNIQUE INDEX one_run_per_originating_message ON agent_org_runs (originating_message_id, conversation_id)
    WHERE originating_message_id IS NOT NULL;
CREATE UNIQUE INDEX runs_by_number ON agent_org_runs (conversation_id, number) WHERE number > 0;
CREATE INDEX runs_by_id ON agent_org_runs USING hash (run_id);
CREATE INDEX runs_by_status_and_number ON agent_org_runs (conversation_id, status, number) WHERE status IS NOT NULL;
CREATE INDEX runs_by_age ON agent_org_runs (created_at, run_id);
CREATE INDEX runs_by_status_and_age ON agent_org_runs (status, created_at, run_id);
CREATE INDEX runs_by_predecessor ON agent_org_runs (continued_from_run_id, conversation_id)
    WHERE continued_from_run_id IS NOT NULL;

CREATE TABLE agent_org_run_sessions (
    run_id text COLLATE "C",
    session_id text COLLATE "C",
    conversation_id text COLLATE "C" NOT NULL,
    role text NOT NULL,
    member_id text COLLATE "C",
    -- A respawned worker took over the member id.
    replaced boolean NOT NULL DEFAULT false,
    position bigint GENERATED BY DEFAULT AS IDENTITY,
    CONSTRAINT mappings_by_run PRIMARY KEY (run_id, session_id),
    CONSTRAINT mapping_has_a_run FOREIGN KEY (run_id, conversation_id)
        REFERENCES agent_org_runs (run_id, conversation_id),
    -- Invariants 3 and 4: no mapping in another role or Conversation than the Session's own.
    CONSTRAINT mapping_agrees_with_session FOREIGN KEY (conversation_id, session_id, role)
        REFERENCES agent_org_sessions (conversation_id, session_id, role),
    CONSTRAINT member_id_fits_role CHECK (CASE role
        WHEN 'COORDINATOR' THEN member_id IS NOT DISTINCT FROM 'coordinator' AND NOT replaced
        WHEN 'WORKER' THEN member_id IS NOT NULL
        ELSE member_id IS NULL AND NOT replaced
    END)
);
-- Invariant 3: no second Run for a worker or subagent. The role leads so that a probe for one Run's coordinator
-- cannot choose this index, and scan all the mappings of the root.
CREATE UNIQUE INDEX one_run_per_worker
    ON agent_org_run_sessions (role, session_id, (CASE role WHEN 'COORDINATOR' THEN run_id ELSE '' END));
-- Invariant 5: no second current Session for a member.
CREATE UNIQUE INDEX one_current_session_per_member ON agent_org_run_sessions (run_id, member_id)
    WHERE member_id IS NOT NULL AND NOT replaced;
CREATE INDEX mappings_in_order ON agent_org_run_sessions (run_id, position) WHERE position > 0;
CREATE INDEX members_in_order ON agent_org_run_sessions (run_id, position) INCLUDE (session_id, member_id)
    WHERE member_id IS NOT NULL AND NOT replaced;

-- Invariant 3: no worker or subagent without its mapping.
ALTER TABLE agent_org_sessions ADD CONSTRAINT worker_has_its_mapping FOREIGN KEY (run_id, session_id)
    REFERENCES agent_org_run_sessions DEFERRABLE INITIALLY DEFERRED;
-- Invariant 4: no Run without its root's mapping.
ALTER TABLE agent_org_runs ADD CONSTRAINT run_has_its_coordinator FOREIGN KEY (run_id, conversation_id)
    REFERENCES agent_org_run_sessions DEFERRABLE INITIALLY DEFERRED;

CREATE TABLE agent_org_turns (
    session_id text COLLATE "C" CONSTRAINT turn_has_a_session REFERENCES agent_org_sessions,
    turn_id text COLLATE "C",
    run_id text COLLATE "C" NOT NULL,
    conversation_id text COLLATE "C" NOT NULL,
    position bigint GENERATED BY DEFAULT AS IDENTITY,
    status text NOT NULL CONSTRAINT turn_status_is_known
        CHECK (status IN ('QUEUED', 'RUNNING', 'COMPLETED', 'FAILED', 'CANCELLED', 'STALE')),
    created_at timestamptz NOT NULL DEFAULT now(),
    -- Null for a Turn that never ran.
    started_at timestamptz,
    finished_at timestamptz,
    -- It was ended by finishTurn, so a repeat of that call is a retry and not a late holder.
    finished_by_holder boolean NOT NULL DEFAULT false,
    lease_seconds integer,
    lease_expires_at timestamptz,
    -- A wake: the claim that opened it, which attempt it is, and the mail it carries.
    claim_id text COLLATE "C",
    attempt integer,
    message_ids text[],
    error text,
    metadata text NOT NULL DEFAULT '{}',
    input_hash bytea,
    PRIMARY KEY (session_id, turn_id),
    CONSTRAINT turn_has_a_run FOREIGN KEY (run_id, conversation_id) REFERENCES agent_org_runs (run_id, conversation_id),
    CONSTRAINT finished_at_exactly_when_ended CHECK ((finished_at IS NULL) = (status IN ('QUEUED', 'RUNNING')))
);
-- Invariant 9: no second RUNNING Turn in a Session.
CREATE UNIQUE INDEX one_running_turn_per_session ON agent_org_turns (session_id)
    WHERE status = 'RUNNING' AND session_id IS NOT NULL;
CREATE INDEX active_turns_by_session ON agent_org_turns (session_id, status DESC, position)
    WHERE finished_at IS NULL AND session_id IS NOT NULL;
CREATE INDEX active_turns_by_run ON agent_org_turns (conversation_id, run_id)
    WHERE finished_at IS NULL AND conversation_id IS NOT NULL;
CREATE INDEX turns_in_order ON agent_org_turns (run_id, position);
CREATE INDEX turns_by_start ON agent_org_turns (session_id, run_id, started_at, position) WHERE started_at IS NOT NULL;
CREATE INDEX turns_by_lease ON agent_org_turns (lease_expires_at) WHERE lease_expires_at IS NOT NULL;
CREATE INDEX turns_by_claim ON agent_org_turns (claim_id) WHERE claim_id IS NOT NULL;

CREATE TABLE agent_org_messages (
    run_id text COLLATE "C" CONSTRAINT message_has_a_run REFERENCES agent_org_runs,
    message_id text COLLATE "C",
    position bigint GENERATED BY DEFAULT AS IDENTITY,
    sender text NOT NULL CONSTRAINT sender_is_known CHECK (sender IN ('USER', 'MEMBER', 'SYSTEM')),
    from_member_id text COLLATE "C",
    to_member_id text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    read_at timestamptz,
    text text NOT NULL,
    metadata text NOT NULL DEFAULT '{}',
    input_hash bytea,
    PRIMARY KEY (run_id, message_id)
);
CREATE INDEX messages_in_order ON agent_org_messages (run_id, position) WHERE position > 0;
CREATE INDEX messages_by_member ON agent_org_messages (run_id, to_member_id, position) WHERE to_member_id IS NOT NULL;
CREATE INDEX unread_messages_in_order ON agent_org_messages (run_id, position) WHERE read_at IS NULL;
CREATE INDEX unread_messages_by_member ON agent_org_messages (run_id, to_member_id, position) WHERE read_at IS NULL;

-- One row for each member of a live Run that has unread mail, so that claiming never reads history.
CREATE TABLE agent_org_mailboxes (
    run_id text COLLATE "C" CONSTRAINT mailbox_has_a_run REFERENCES agent_org_runs,
    member_id text COLLATE "C",
    failed_wakes integer NOT NULL DEFAULT 0,
    -- When the member may next be woken. Null while its Run is not RUNNING, during a wake, and once exhausted.
    due_at timestamptz,
    PRIMARY KEY (run_id, member_id)
);
CREATE INDEX mailboxes_by_due_time ON agent_org_mailboxes (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE agent_org_tasks (
    run_id text COLLATE "C" CONSTRAINT task_has_a_run REFERENCES agent_org_runs,
    task_id text COLLATE "C",
    position bigint GENERATED BY DEFAULT AS IDENTITY,
    status text NOT NULL CONSTRAINT task_status_is_known
        CHECK (status IN ('PENDING', 'IN_PROGRESS', 'COMPLETED', 'CANCELLED')),
    owner_member_id text COLLATE "C",
    blocked_by text[] COLLATE "C" NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    subject text NOT NULL,
    description text,
    output text,
    metadata text NOT NULL DEFAULT '{}',
    input_hash bytea,
    PRIMARY KEY (run_id, task_id)
);
CREATE INDEX tasks_in_order ON agent_org_tasks (run_id, position);

CREATE TABLE agent_org_approvals (
    run_id text COLLATE "C" CONSTRAINT approval_has_a_run REFERENCES agent_org_runs,
    approval_id text COLLATE "C",
    position bigint GENERATED BY DEFAULT AS IDENTITY,
    member_id text COLLATE "C" NOT NULL,
    task_id text COLLATE "C",
    status text COLLATE "C" NOT NULL CONSTRAINT approval_status_is_known
        CHECK (status IN ('PENDING', 'APPROVED', 'CHANGES_REQUESTED', 'SUPERSEDED', 'CANCELLED')),
    created_at timestamptz NOT NULL DEFAULT now(),
    decided_at timestamptz,
    decided_by text,
    title text NOT NULL,
    content text NOT NULL,
    feedback text,
    metadata text NOT NULL DEFAULT '{}',
    input_hash bytea,
    PRIMARY KEY (run_id, approval_id)
);
CREATE INDEX approvals_in_order ON agent_org_approvals (run_id, position) WHERE position > 0;
CREATE INDEX approvals_by_status ON agent_org_approvals (run_id, status, position) WHERE status IS NOT NULL;

CREATE TABLE agent_org_events (
    conversation_id text COLLATE "C" CONSTRAINT event_has_a_conversation REFERENCES agent_org_conversations,
    sequence integer,
    kind text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    -- No foreign keys: Events outlive the Runs and Sessions that they name.
    run_id text COLLATE "C",
    session_id text COLLATE "C",
    details text NOT NULL DEFAULT '{}',
    CONSTRAINT events_in_order PRIMARY KEY (conversation_id, sequence)
);

-- The requestIds that were applied. run_id is empty for a request on the Conversation itself.
CREATE TABLE agent_org_requests (
    conversation_id text COLLATE "C" CONSTRAINT request_has_a_conversation REFERENCES agent_org_conversations,
    run_id text COLLATE "C",
    request_id text COLLATE "C",
    input_hash bytea NOT NULL,
    PRIMARY KEY (conversation_id, run_id, request_id)
);

-- What is deleted but not yet purged, and so hidden: one Run, or with no run_id the whole Conversation.
CREATE TABLE agent_org_deletions (
    conversation_id text COLLATE "C" NOT NULL REFERENCES agent_org_conversations ON DELETE CASCADE,
    run_id text COLLATE "C" UNIQUE REFERENCES agent_org_runs ON DELETE CASCADE,
    CONSTRAINT deletions_by_conversation UNIQUE NULLS NOT DISTINCT (conversation_id, run_id)
);

CREATE TABLE agent_org_retired_ids (digest bytea PRIMARY KEY);

CREATE TABLE agent_org_anomalies (
    anomaly_id text COLLATE "C" PRIMARY KEY,
    position bigint GENERATED BY DEFAULT AS IDENTITY,
    kind text COLLATE "C" NOT NULL,
    -- No foreign key: a Conversation that was held back does not exist here.
    conversation_id text COLLATE "C",
    run_ids text[] COLLATE "C" NOT NULL DEFAULT '{}',
    session_ids text[] COLLATE "C" NOT NULL DEFAULT '{}',
    explanation text NOT NULL,
    resolved_at timestamptz,
    resolved boolean NOT NULL GENERATED ALWAYS AS (resolved_at IS NOT NULL) STORED
);
CREATE INDEX anomalies_in_order ON agent_org_anomalies (resolved, position);
CREATE INDEX anomalies_by_kind ON agent_org_anomalies (resolved, kind, position);
CREATE INDEX open_anomalies_by_conversation ON agent_org_anomalies (conversation_id) WHERE NOT resolved;
CREATE INDEX open_anomalies_by_session ON agent_org_anomalies USING gin (session_ids) WHERE NOT resolved;

CREATE TABLE agent_org_tokens (
    secret_hash bytea PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    role text NOT NULL CONSTRAINT token_role_is_known CHECK (role IN ('reader', 'user', 'coordinator', 'admin')),
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
CREATE UNIQUE INDEX one_valid_token_per_name ON agent_org_tokens (name) WHERE revoked_at IS NULL;
