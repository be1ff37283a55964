-- The rules that no constraint or index can state. Each trigger refuses as a constraint of its own name.

CREATE FUNCTION agent_org_violate(rule text, detail text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('violates "%s"', rule), CONSTRAINT = rule, DETAIL = detail;
END $$;

CREATE FUNCTION agent_org_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM agent_org_violate(TG_NAME);
END $$;

-- Invariant 2: no change to a terminal Run's status or completed_at.
CREATE TRIGGER terminal_run_is_final BEFORE UPDATE OF status, completed_at ON agent_org_runs FOR EACH ROW
    WHEN (OLD.completed_at IS NOT NULL AND (NEW.status, NEW.completed_at) IS DISTINCT FROM (OLD.status, OLD.completed_at))
    EXECUTE FUNCTION agent_org_refuse();

-- Invariant 7: no renumbering or moving, which could turn an earlier Run into a later one.
CREATE TRIGGER run_keeps_its_place BEFORE UPDATE OF run_id, conversation_id, number ON agent_org_runs FOR EACH ROW
    WHEN ((NEW.run_id, NEW.conversation_id, NEW.number) <> (OLD.run_id, OLD.conversation_id, OLD.number))
    EXECUTE FUNCTION agent_org_refuse();

-- Invariant 7: no Run continues itself or a later one, so lineage has no cycle.
CREATE FUNCTION agent_org_check_lineage() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM agent_org_violate(TG_NAME) FROM agent_org_runs
    WHERE run_id = NEW.continued_from_run_id AND number >= NEW.number;
    RETURN NULL;
END $$;
CREATE TRIGGER lineage_points_backwards AFTER INSERT OR UPDATE OF continued_from_run_id ON agent_org_runs FOR EACH ROW
    WHEN (NEW.continued_from_run_id IS NOT NULL) EXECUTE FUNCTION agent_org_check_lineage();

-- Invariant 6: no change to a mapping, but that its worker was replaced.
CREATE TRIGGER mapping_is_never_repointed BEFORE UPDATE ON agent_org_run_sessions FOR EACH ROW
    WHEN (OLD.replaced AND NOT NEW.replaced
        OR (NEW.run_id, NEW.session_id, NEW.conversation_id, NEW.role, NEW.member_id)
        IS DISTINCT FROM (OLD.run_id, OLD.session_id, OLD.conversation_id, OLD.role, OLD.member_id))
    EXECUTE FUNCTION agent_org_refuse();
CREATE TRIGGER mapped_session_is_never_repointed
    BEFORE UPDATE OF session_id, conversation_id, role, run_id ON agent_org_sessions FOR EACH ROW
    WHEN (OLD.role IS NOT NULL AND (NEW.session_id, NEW.conversation_id, NEW.role, NEW.run_id)
        IS DISTINCT FROM (OLD.session_id, OLD.conversation_id, OLD.role, OLD.run_id))
    EXECUTE FUNCTION agent_org_refuse();

-- Invariant 6: no mapping is deleted unless its Run is gone or being deleted.
CREATE FUNCTION agent_org_check_mapping_deletion() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM agent_org_deletions WHERE run_id = OLD.run_id)
        AND NOT EXISTS (SELECT FROM agent_org_deletions WHERE conversation_id = OLD.conversation_id AND run_id IS NULL)
    THEN
        PERFORM agent_org_violate(TG_NAME) FROM agent_org_runs WHERE run_id = OLD.run_id;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER mapping_goes_only_with_its_run AFTER DELETE ON agent_org_run_sessions FOR EACH ROW
    EXECUTE FUNCTION agent_org_check_mapping_deletion();

-- Invariant 6: no deletion is called off, which would bring a Run back without its mappings.
CREATE FUNCTION agent_org_check_deletion_end() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.run_id IS NULL THEN
        PERFORM agent_org_violate(TG_NAME) FROM agent_org_conversations WHERE conversation_id = OLD.conversation_id;
    ELSE
        PERFORM agent_org_violate(TG_NAME) FROM agent_org_runs WHERE run_id = OLD.run_id;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER deletion_is_final AFTER UPDATE OR DELETE ON agent_org_deletions FOR EACH ROW
    EXECUTE FUNCTION agent_org_check_deletion_end();

-- Invariant 9: no active Turn for another Run than the worker's own, or than the Session's other active Turns.
CREATE FUNCTION agent_org_check_active_turn() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    own_run_id text;
BEGIN
    SELECT run_id INTO own_run_id FROM agent_org_sessions WHERE session_id = NEW.session_id;
    IF own_run_id IS NULL THEN
        -- An update, not just a lock, so that rivals also collide under snapshot isolation.
        UPDATE agent_org_sessions SET title = title WHERE session_id = NEW.session_id RETURNING run_id INTO own_run_id;
        own_run_id := coalesce(own_run_id, (
            SELECT run_id FROM agent_org_turns
            WHERE session_id = NEW.session_id AND finished_at IS NULL AND run_id <> NEW.run_id LIMIT 1
        ));
    END IF;
    IF own_run_id <> NEW.run_id THEN
        PERFORM agent_org_violate(TG_NAME);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER active_turns_name_one_run AFTER INSERT OR UPDATE OF session_id, run_id, status ON agent_org_turns
    FOR EACH ROW WHEN (NEW.finished_at IS NULL) EXECUTE FUNCTION agent_org_check_active_turn();

-- Invariant 9, when a legacy Session is mapped after it got its Turns.
CREATE FUNCTION agent_org_check_assignment() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM agent_org_violate(TG_NAME) FROM agent_org_turns
    WHERE session_id = NEW.session_id AND finished_at IS NULL AND run_id <> NEW.run_id;
    RETURN NULL;
END $$;
CREATE TRIGGER active_turns_name_one_run AFTER UPDATE OF run_id ON agent_org_sessions FOR EACH ROW
    EXECUTE FUNCTION agent_org_check_assignment();

-- kind is 'session' (which covers Conversations), 'run', or 'message' followed by a newline and the Conversation's id.
CREATE FUNCTION agent_org_digest(kind text, id text) RETURNS bytea LANGUAGE sql STABLE
    RETURN sha256(convert_to(kind || E'\n' || id, 'UTF8'));

-- No row takes a retired id. These run after the insert, and so also see a deletion that the insert waited for.
CREATE FUNCTION agent_org_check_session_id() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM agent_org_violate(TG_NAME, NEW.session_id) FROM agent_org_retired_ids
    WHERE digest = agent_org_digest('session', NEW.session_id);
    RETURN NULL;
END $$;
CREATE TRIGGER session_id_is_not_retired AFTER INSERT ON agent_org_sessions FOR EACH ROW
    EXECUTE FUNCTION agent_org_check_session_id();

CREATE FUNCTION agent_org_check_run_ids() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM agent_org_violate(TG_NAME, NEW.run_id) FROM agent_org_retired_ids
    WHERE digest = agent_org_digest('run', NEW.run_id);
    IF NEW.originating_message_id IS NOT NULL THEN
        PERFORM agent_org_violate('message_id_is_not_retired', NEW.originating_message_id) FROM agent_org_retired_ids
        WHERE digest = agent_org_digest(E'message\n' || NEW.conversation_id, NEW.originating_message_id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER run_id_is_not_retired AFTER INSERT ON agent_org_runs FOR EACH ROW
    EXECUTE FUNCTION agent_org_check_run_ids();

CREATE FUNCTION agent_org_index_labels() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.labels <> '{}' THEN
        DELETE FROM agent_org_labels
        WHERE label = ANY (OLD.labels) AND created_at = OLD.created_at AND conversation_id = OLD.conversation_id;
    END IF;
    IF NEW.labels <> '{}' THEN
        INSERT INTO agent_org_labels SELECT DISTINCT unnest(NEW.labels), NEW.created_at, NEW.conversation_id;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER labels_are_indexed AFTER INSERT OR UPDATE OF labels, created_at OR DELETE ON agent_org_conversations
    FOR EACH ROW EXECUTE FUNCTION agent_org_index_labels();
