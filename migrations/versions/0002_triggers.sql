-- The columns that repeat a fact, so that an index can serve a list or a claim, are kept by these triggers. They
-- thus hold for every writer: the import, raw SQL, and a server of revision 0001 during an upgrade.
-- A line of three dashes ends a step, as in 0002_columns.sql. ORDER BY chooses an index, as in 0002_indexes.sql.

-- Invariant 9: no active Turn for another Run than the worker's own, or than the Session's other active Turns.
CREATE OR REPLACE FUNCTION agent_org_check_active_turn() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    own_run_id text;
    first_turn_id text;
BEGIN
    SELECT run_id INTO own_run_id FROM agent_org_sessions WHERE session_id = NEW.session_id;
    IF own_run_id IS NULL THEN
        -- An update, not just a lock, so that rivals also collide under snapshot isolation. One in each
        -- transaction is enough, and each further one would leave a version of the row for the next to pass.
        UPDATE agent_org_sessions SET title = title
        WHERE session_id = NEW.session_id AND xmin <> pg_current_xact_id()::xid RETURNING run_id INTO own_run_id;
        -- Each new Turn is compared with the Session's first active one. Only a Turn that is itself the first is
        -- compared with all the others, so thousands in one statement cost no more each than one.
        IF own_run_id IS NULL THEN
            SELECT turn_id, run_id INTO first_turn_id, own_run_id FROM agent_org_turns
            WHERE session_id = NEW.session_id AND finished_at IS NULL ORDER BY status DESC, position LIMIT 1;
        END IF;
        IF first_turn_id = NEW.turn_id THEN
            SELECT run_id INTO own_run_id FROM agent_org_turns
            WHERE session_id = NEW.session_id AND finished_at IS NULL AND run_id <> NEW.run_id
            ORDER BY status DESC, position LIMIT 1;
        END IF;
    END IF;
    IF own_run_id <> NEW.run_id THEN
        PERFORM agent_org_violate(TG_NAME);
    END IF;
    RETURN NULL;
END $$;
---
-- Invariant 6: no mapping is deleted unless its Run is gone or being deleted.
CREATE OR REPLACE FUNCTION agent_org_check_mapping_deletion() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM agent_org_deletions WHERE run_id = OLD.run_id) AND NOT EXISTS (
        SELECT FROM agent_org_deletions WHERE conversation_id = OLD.conversation_id AND coalesce(run_id, '') = ''
    ) THEN
        PERFORM agent_org_violate(TG_NAME) FROM agent_org_runs WHERE run_id = OLD.run_id;
    END IF;
    RETURN NULL;
END $$;
---
CREATE OR REPLACE FUNCTION agent_org_index_labels() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.labels <> '{}' THEN
        DELETE FROM agent_org_labels
        WHERE label = ANY (OLD.labels) AND created_at = OLD.created_at AND conversation_id = OLD.conversation_id;
    END IF;
    IF NEW.labels <> '{}' THEN
        INSERT INTO agent_org_labels (label, created_at, conversation_id, tenant)
        SELECT DISTINCT unnest(NEW.labels), NEW.created_at, NEW.conversation_id, NEW.tenant;
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER labels_are_indexed AFTER INSERT OR UPDATE OF labels, created_at, tenant OR DELETE
    ON agent_org_conversations FOR EACH ROW EXECUTE FUNCTION agent_org_index_labels();

-- No Conversation changes its tenant or loses it.
CREATE OR REPLACE TRIGGER tenant_is_set_once BEFORE UPDATE OF tenant ON agent_org_conversations FOR EACH ROW
    WHEN (OLD.tenant IS NOT NULL AND NEW.tenant IS DISTINCT FROM OLD.tenant) EXECUTE FUNCTION agent_org_refuse();

CREATE OR REPLACE FUNCTION agent_org_spread_tenant() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE agent_org_runs SET tenant = NEW.tenant WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM agent_org_runs WHERE conversation_id = NEW.conversation_id AND number > 0 ORDER BY number
    ));
    UPDATE agent_org_mailboxes SET tenant = NEW.tenant WHERE conversation_id = NEW.conversation_id;
    UPDATE agent_org_approvals SET tenant = NEW.tenant WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM agent_org_approvals WHERE conversation_id = NEW.conversation_id AND status = 'PENDING'
        ORDER BY policy, created_at
    ));
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER tenant_is_spread AFTER UPDATE OF tenant ON agent_org_conversations FOR EACH ROW
    WHEN (NEW.tenant IS DISTINCT FROM OLD.tenant) EXECUTE FUNCTION agent_org_spread_tenant();
---
-- A Run has its Conversation's tenant, and the Conversation knows its live Run.
CREATE OR REPLACE FUNCTION agent_org_place_run() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    own_tenant text;
BEGIN
    IF TG_OP = 'INSERT' AND NEW.completed_at IS NULL THEN
        UPDATE agent_org_conversations
        SET live_run_id = NEW.run_id, live_status = NEW.status, live_activity_at = NEW.updated_at, live_subagents = 0,
            wakes_in_a_row = 0, may_have_work = false, idle_check_at = NULL, idle = false, idle_notice_id = NULL
        WHERE conversation_id = NEW.conversation_id RETURNING tenant INTO own_tenant;
    ELSIF TG_OP = 'INSERT' THEN
        SELECT tenant INTO own_tenant FROM agent_org_conversations WHERE conversation_id = NEW.conversation_id;
    ELSIF TG_OP = 'UPDATE' AND NEW.completed_at IS NULL THEN
        UPDATE agent_org_conversations SET live_status = NEW.status
        WHERE conversation_id = NEW.conversation_id AND live_run_id = NEW.run_id;
    ELSIF OLD.completed_at IS NULL THEN
        UPDATE agent_org_conversations SET live_run_id = NULL, live_status = NULL
        WHERE conversation_id = OLD.conversation_id AND live_run_id = OLD.run_id;
    END IF;
    IF TG_OP = 'INSERT' AND own_tenant IS DISTINCT FROM NEW.tenant THEN
        UPDATE agent_org_runs SET tenant = own_tenant WHERE run_id = NEW.run_id;
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER run_is_placed AFTER INSERT OR UPDATE OF status OR DELETE ON agent_org_runs FOR EACH ROW
    EXECUTE FUNCTION agent_org_place_run();
---
CREATE OR REPLACE FUNCTION agent_org_store_activity() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE agent_org_conversations SET
        last_activity_at = NEW.created_at,
        live_activity_at = CASE WHEN live_run_id = NEW.run_id THEN NEW.created_at ELSE live_activity_at END,
        may_have_work = live_run_id IS NOT NULL,
        idle_check_at = CASE WHEN live_run_id IS NOT NULL THEN coalesce(idle_check_at, NEW.created_at) END
    WHERE conversation_id = NEW.conversation_id;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER activity_is_stored AFTER INSERT ON agent_org_events FOR EACH ROW
    WHEN (NOT NEW.activity_stored) EXECUTE FUNCTION agent_org_store_activity();
---
-- It runs for a new mailbox, and again whenever its session_id is set to null.
CREATE OR REPLACE FUNCTION agent_org_address_mailbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT run.conversation_id, run.tenant, member.session_id,
        (SELECT agent_id FROM agent_org_sessions WHERE session_id = member.session_id),
        (SELECT true FROM agent_org_turns WHERE session_id = member.session_id AND finished_at IS NULL
            ORDER BY status DESC, position LIMIT 1) IS NOT NULL
    INTO NEW.conversation_id, NEW.tenant, NEW.session_id, NEW.agent_id, NEW.busy
    FROM agent_org_runs run LEFT JOIN LATERAL (
        SELECT session_id FROM agent_org_run_sessions
        WHERE run_id = NEW.run_id AND member_id BETWEEN NEW.member_id AND NEW.member_id AND NOT replaced
        ORDER BY member_id LIMIT 1
    ) member ON true
    WHERE run.run_id = NEW.run_id;
    NEW.for_root := NEW.member_id = 'coordinator';
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER mailbox_is_addressed BEFORE INSERT OR UPDATE OF session_id ON agent_org_mailboxes FOR EACH ROW
    WHEN (NEW.session_id IS NULL) EXECUTE FUNCTION agent_org_address_mailbox();
---
CREATE OR REPLACE FUNCTION agent_org_follow_mappings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.role = 'SUBAGENT' THEN
        UPDATE agent_org_conversations SET live_subagents = live_subagents + 1
        WHERE conversation_id = NEW.conversation_id AND live_run_id = NEW.run_id;
    ELSE
        UPDATE agent_org_mailboxes SET session_id = NULL WHERE run_id = NEW.run_id AND member_id = NEW.member_id;
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER mappings_are_followed AFTER INSERT ON agent_org_run_sessions FOR EACH ROW
    WHEN (NEW.role <> 'COORDINATOR') EXECUTE FUNCTION agent_org_follow_mappings();
---
-- A member is busy while its Session has an active Turn, also one for an earlier Run. It is due from that Turn's end.
CREATE OR REPLACE FUNCTION agent_org_follow_turns() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE agent_org_mailboxes
    SET busy = NOT busy, due_at = CASE WHEN due_at < turn.finished_at THEN turn.finished_at ELSE due_at END
    FROM changed_turns turn
    WHERE agent_org_mailboxes.conversation_id = ANY (ARRAY[turn.conversation_id])
        AND agent_org_mailboxes.session_id = turn.session_id AND busy = (turn.finished_at IS NOT NULL)
        AND (NOT busy OR (SELECT true FROM agent_org_turns WHERE session_id = turn.session_id AND finished_at IS NULL
            ORDER BY status DESC, position LIMIT 1) IS NULL);
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER new_turns_are_followed AFTER INSERT ON agent_org_turns REFERENCING NEW TABLE AS changed_turns
    FOR EACH STATEMENT EXECUTE FUNCTION agent_org_follow_turns();
CREATE OR REPLACE TRIGGER changed_turns_are_followed AFTER UPDATE ON agent_org_turns
    REFERENCING NEW TABLE AS changed_turns FOR EACH STATEMENT EXECUTE FUNCTION agent_org_follow_turns();
---
CREATE OR REPLACE FUNCTION agent_org_place_approval() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT conversation_id, tenant, approval_policy INTO NEW.conversation_id, NEW.tenant, NEW.policy
    FROM agent_org_runs WHERE run_id = NEW.run_id;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER approval_is_placed BEFORE INSERT OR UPDATE OF policy ON agent_org_approvals FOR EACH ROW
    WHEN (NEW.status = 'PENDING') EXECUTE FUNCTION agent_org_place_approval();
---
CREATE OR REPLACE FUNCTION agent_org_leave_tombstone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO agent_org_tombstones (conversation_id, tenant)
    SELECT conversation_id, tenant FROM agent_org_conversations WHERE conversation_id = NEW.conversation_id
    ON CONFLICT (conversation_id) DO UPDATE SET tenant = excluded.tenant, deleted_at = excluded.deleted_at;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER deletion_leaves_a_tombstone AFTER INSERT ON agent_org_deletions FOR EACH ROW
    WHEN (NEW.run_id IS NULL) EXECUTE FUNCTION agent_org_leave_tombstone();
---
-- Makes calls with one claim id take turns, and says whether an earlier one opened Turns. A single statement could
-- not, as its snapshot would be older than the lock.
CREATE OR REPLACE FUNCTION agent_org_lock_claim(own_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(own_id, 0));
    RETURN EXISTS (SELECT FROM agent_org_turns WHERE claim_id = own_id);
END $$;
---
-- Fills in what the triggers above keep, for Conversations whose rows were written without them.
CREATE OR REPLACE FUNCTION agent_org_derive(conversation_ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM agent_org_conversations WHERE conversation_id = ANY (conversation_ids) FOR NO KEY UPDATE;
    UPDATE agent_org_conversations own SET
        last_activity_at = coalesce((
            SELECT created_at FROM agent_org_events WHERE conversation_id = own.conversation_id
            ORDER BY sequence DESC LIMIT 1
        ), own.created_at),
        (live_run_id, live_status, live_activity_at, live_subagents) = (
            SELECT run_id, status,
                coalesce((
                    SELECT created_at FROM agent_org_events WHERE run_id = run.run_id ORDER BY sequence DESC LIMIT 1
                ), updated_at),
                (SELECT count(*) FROM agent_org_run_sessions WHERE run_id = run.run_id AND role = 'SUBAGENT')
            FROM (SELECT) AS one LEFT JOIN agent_org_runs run
                ON run.conversation_id = own.conversation_id AND completed_at IS NULL
        )
    WHERE conversation_id = ANY (conversation_ids);
    WITH live AS (
        SELECT conversation_id, live_run_id FROM agent_org_conversations
        WHERE conversation_id = ANY (conversation_ids) AND live_run_id IS NOT NULL
    ), addressed AS (
        UPDATE agent_org_mailboxes SET session_id = NULL WHERE run_id = ANY (ARRAY(SELECT live_run_id FROM live))
    ), placed AS (
        UPDATE agent_org_approvals SET policy = NULL
        WHERE run_id = ANY (ARRAY(SELECT live_run_id FROM live)) AND status = 'PENDING'
    )
    UPDATE agent_org_conversations SET may_have_work = true, idle_check_at = now()
    WHERE conversation_id = ANY (ARRAY(
        SELECT conversation_id FROM live
        WHERE EXISTS (SELECT FROM agent_org_tasks WHERE run_id = live_run_id OFFSET 0)
            OR EXISTS (SELECT FROM agent_org_approvals WHERE run_id = live_run_id AND status = 'PENDING' OFFSET 0)
    ));
END $$;
