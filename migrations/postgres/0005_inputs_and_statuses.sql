-- What a job's objects were made from. A job whose upload was only objects has no row.
CREATE TABLE inputs (
    job    TEXT COLLATE "C" PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    sealed BYTEA NOT NULL -- as in bundles
);

-- The last commit that each target of a Git webhook was told of, whether or not it needed a job.
CREATE TABLE hook_targets (
    target       TEXT COLLATE "C" PRIMARY KEY,
    commit_id    TEXT NOT NULL,
    committed_at BIGINT NOT NULL,
    content      TEXT,            -- a digest of the files in the target's paths
    job          TEXT,            -- the last job that was made for it
    is_caught_up BOOLEAN NOT NULL -- whether landfall found the commit by itself
);

-- Commit statuses with the same `status_key` are sent one at a time, by their `place`.
ALTER TABLE deliveries ADD COLUMN status_key TEXT COLLATE "C";
ALTER TABLE deliveries ADD COLUMN place BIGINT;
CREATE INDEX deliveries_by_status ON deliveries (status_key, place) WHERE status_key IS NOT NULL;
