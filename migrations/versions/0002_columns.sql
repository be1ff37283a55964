-- A line of three dashes ends a step. On a database in use each step is a transaction of its own, which locks
-- one table for a moment and can be run again. A server of revision 0001 works before and after each.

-- A Conversation has one live Run at most, and each write locks and updates the Conversation's row anyway. So what
-- changes of the live Run with almost every write is kept here, in the columns from live_run_id on.
ALTER TABLE agent_org_conversations
    ADD IF NOT EXISTS tenant text COLLATE "C",
    ADD IF NOT EXISTS last_activity_at timestamptz,
    ALTER last_activity_at SET DEFAULT now(),
    ADD IF NOT EXISTS live_run_id text COLLATE "C",
    ADD IF NOT EXISTS live_status text COLLATE "C",
    ADD IF NOT EXISTS live_activity_at timestamptz,
    ADD IF NOT EXISTS live_subagents integer NOT NULL DEFAULT 0,
    ADD IF NOT EXISTS wakes_in_a_row integer NOT NULL DEFAULT 0,
    -- It may have an open task or a pending approval, and so has to be watched for idleness.
    ADD IF NOT EXISTS may_have_work boolean NOT NULL DEFAULT false,
    ADD IF NOT EXISTS idle_check_at timestamptz,
    -- It has been idle for long enough to say so, and the RUN_IDLE message that said it.
    ADD IF NOT EXISTS idle boolean NOT NULL DEFAULT false,
    ADD IF NOT EXISTS idle_notice_id text COLLATE "C";
---
ALTER TABLE agent_org_labels ADD IF NOT EXISTS tenant text COLLATE "C";
---
ALTER TABLE agent_org_runs
    ADD IF NOT EXISTS tenant text COLLATE "C",
    ADD IF NOT EXISTS retry_delays_seconds integer[] NOT NULL DEFAULT '{60,300}',
    -- Null is no limit.
    ADD IF NOT EXISTS wake_budget integer,
    DROP CONSTRAINT pause_cause_is_known,
    -- The old check was stricter, so the rows need not be read.
    ADD CONSTRAINT pause_cause_is_known CHECK (paused_by IN ('USER', 'COORDINATOR', 'RECOVERY', 'BUDGET')) NOT VALID;
---
ALTER TABLE agent_org_turns
    -- The role of the token that started it.
    ADD IF NOT EXISTS holder_role text,
    -- A pause began during this wake.
    ADD IF NOT EXISTS interrupted boolean NOT NULL DEFAULT false;
---
ALTER TABLE agent_org_messages ADD IF NOT EXISTS actor text;
---
-- What a claim chooses by. Triggers keep all of these.
ALTER TABLE agent_org_mailboxes
    ADD IF NOT EXISTS conversation_id text COLLATE "C",
    ADD IF NOT EXISTS tenant text COLLATE "C",
    -- The member's current Session. An imported member may have none.
    ADD IF NOT EXISTS session_id text COLLATE "C",
    ADD IF NOT EXISTS agent_id text COLLATE "C",
    ADD IF NOT EXISTS for_root boolean NOT NULL DEFAULT false,
    -- That Session has an active Turn.
    ADD IF NOT EXISTS busy boolean NOT NULL DEFAULT false;
---
-- As it was created. A task that a request has named requires approval too.
ALTER TABLE agent_org_tasks ADD IF NOT EXISTS created_for_approval boolean NOT NULL DEFAULT false;
---
-- What pendingApprovals chooses by. Triggers keep these while the request is pending.
ALTER TABLE agent_org_approvals
    ADD IF NOT EXISTS conversation_id text COLLATE "C",
    ADD IF NOT EXISTS tenant text COLLATE "C",
    ADD IF NOT EXISTS policy text COLLATE "C";
---
ALTER TABLE agent_org_events
    -- The Turn that made the write.
    ADD IF NOT EXISTS as_session_id text COLLATE "C",
    ADD IF NOT EXISTS as_turn_id text COLLATE "C",
    -- Its writer stored the Conversation's activity itself, which spares the row a second update by a trigger.
    ADD IF NOT EXISTS activity_stored boolean NOT NULL DEFAULT false;
---
ALTER TABLE agent_org_tokens
    ADD IF NOT EXISTS token_id text COLLATE "C" NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    -- The token that made it with createToken. Null for one from the command line.
    ADD IF NOT EXISTS maker_id text COLLATE "C",
    ADD IF NOT EXISTS tenant text COLLATE "C",
    ADD IF NOT EXISTS conversation_id text COLLATE "C",
    ADD IF NOT EXISTS run_id text COLLATE "C",
    ADD IF NOT EXISTS session_id text COLLATE "C",
    ADD IF NOT EXISTS turn_id text COLLATE "C",
    ADD IF NOT EXISTS expires_at timestamptz,
    DROP CONSTRAINT token_role_is_known,
    DROP CONSTRAINT IF EXISTS token_has_one_scope,
    DROP CONSTRAINT IF EXISTS limited_token_has_a_longer_hash,
    ADD CONSTRAINT token_role_is_known CHECK (role IN ('reader', 'user', 'worker', 'coordinator', 'admin')),
    -- No token with two scopes, and none from createToken without one.
    ADD CONSTRAINT token_has_one_scope CHECK (
        num_nonnulls(tenant, conversation_id) BETWEEN num_nonnulls(maker_id) AND 1
        AND (turn_id IS NULL OR num_nulls(conversation_id, run_id, session_id) = 0)
    ),
    -- No token with a scope or an end under a SHA-256, where a server that knows of neither would find it.
    ADD CONSTRAINT limited_token_has_a_longer_hash
        CHECK (num_nonnulls(tenant, conversation_id, expires_at) = 0 OR octet_length(secret_hash) > 32);
DROP INDEX one_valid_token_per_name;
CREATE UNIQUE INDEX one_valid_token_per_name ON agent_org_tokens (name) WHERE revoked_at IS NULL AND maker_id IS NULL;
CREATE INDEX IF NOT EXISTS tokens_by_expiry ON agent_org_tokens (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS tokens_of_turns ON agent_org_tokens (session_id) WHERE turn_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS command_line_tokens ON agent_org_tokens (created_at) WHERE maker_id IS NULL;
---
-- It can have no primary key, and without this a publication of all tables would refuse to delete from it.
ALTER TABLE agent_org_deletions REPLICA IDENTITY FULL, DROP CONSTRAINT IF EXISTS deletions_by_conversation;
-- As that constraint, but a lookup by run_id cannot use it, nor one by these two columns the index on run_id.
CREATE UNIQUE INDEX IF NOT EXISTS deletions_in_order ON agent_org_deletions (conversation_id, coalesce(run_id, ''));
---
-- Conversations that were deleted in the last minutes, for conversationChanges to tell of.
CREATE TABLE IF NOT EXISTS agent_org_tombstones (
    conversation_id text COLLATE "C" PRIMARY KEY,
    tenant text COLLATE "C",
    deleted_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX IF NOT EXISTS tombstones_by_age ON agent_org_tombstones (deleted_at);
