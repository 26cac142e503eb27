-- ../0002_versions.sql with PostgreSQL's types. The comments are there.

ALTER TABLE replicas ADD COLUMN version BIGINT NOT NULL DEFAULT 1;

ALTER TABLE queue ADD COLUMN min_version BIGINT NOT NULL DEFAULT 1
    CHECK (min_version = 1 OR holder IS NULL OR holder LIKE 'landfall-v%');
ALTER TABLE jobs ADD COLUMN min_version BIGINT NOT NULL DEFAULT 1
    CHECK (min_version = 1 OR document LIKE '%"min_version":%');
