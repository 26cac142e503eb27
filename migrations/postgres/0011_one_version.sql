-- Two versions never work on one database at once, so no job names the version that it needs.
ALTER TABLE queue DROP COLUMN min_version;
ALTER TABLE jobs DROP COLUMN min_version;
DROP FUNCTION refuse_replica_without_chunks CASCADE;

-- A program's version is the number of its last migration. Each transaction begins with this check.
CREATE FUNCTION require_version(own BIGINT) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF own <> (SELECT max(version) FROM _sqlx_migrations) THEN
        RAISE 'a newer landfall has upgraded the database; upgrade this replica too';
    END IF;
END $$;

-- The same for a lease, which a replica that was frozen or cut off would otherwise renew or take again.
CREATE FUNCTION require_version_of_replica() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_version(NEW.version);
    RETURN NEW;
END $$;
CREATE TRIGGER replicas_have_one_version BEFORE INSERT OR UPDATE OF renewed_at ON replicas
    FOR EACH ROW EXECUTE FUNCTION require_version_of_replica();

-- The programs of formats 1 and 2 make no such check, and need no lease for an approval, a cancel, a
-- freeze or a sweep. They are known by the names of their connections.
CREATE FUNCTION refuse_early_version() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_version(0);
    RETURN NULL;
END $$;
DO $$
DECLARE name TEXT;
BEGIN
    FOREACH name IN ARRAY ARRAY['jobs', 'queue', 'releases', 'freezes', 'hook_targets', 'chunk_lists'] LOOP
        EXECUTE format(
            'CREATE TRIGGER refuse_early_version BEFORE INSERT OR UPDATE OR DELETE ON %I FOR EACH STATEMENT '
            'WHEN (current_setting(''application_name'') ~ ''^landfall-(v2-)?[0-9A-Z]+$'') '
            'EXECUTE FUNCTION refuse_early_version()', name);
    END LOOP;
END $$;
