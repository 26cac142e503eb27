-- Times during which jobs may not write. A row goes when it is lifted, or some time after its end.
CREATE TABLE freezes (
    id        TEXT PRIMARY KEY,
    starts_at BIGINT NOT NULL,
    ends_at   BIGINT, -- NULL until it is lifted
    document  TEXT NOT NULL
);

-- Of a release that began with `ttl`. `ttl_ms` outlasts its delete, and `expires_at` does not.
ALTER TABLE releases ADD COLUMN ttl_ms BIGINT;
ALTER TABLE releases ADD COLUMN expires_at BIGINT;
-- When its delete is next tried, as which caller, and whether with `allow_data_loss`.
ALTER TABLE releases ADD COLUMN expiry_due_at BIGINT;
ALTER TABLE releases ADD COLUMN expiry_caller TEXT;
ALTER TABLE releases ADD COLUMN expiry_allows_data_loss BOOLEAN NOT NULL DEFAULT FALSE;
-- Whether `create_namespace` has made its Namespace while it had a `ttl`.
ALTER TABLE releases ADD COLUMN owns_namespace BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX releases_by_expiry ON releases (expiry_due_at) WHERE expiry_due_at IS NOT NULL;

-- The job for rings that this job is one cluster of. Such a parent has `*` as its cluster.
ALTER TABLE jobs ADD COLUMN parent TEXT;
CREATE INDEX jobs_by_parent ON jobs (parent, number) WHERE parent IS NOT NULL;
