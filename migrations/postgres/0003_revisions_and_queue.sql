-- ../0003_revisions_and_queue.sql with PostgreSQL's types. The comments are there.
-- COLLATE "C" sorts text by bytes, as SQLite does.

ALTER TABLE replicas ADD COLUMN probe BYTEA;

ALTER TABLE jobs ADD COLUMN content TEXT COLLATE "C";

CREATE TABLE leftovers (
    job    TEXT COLLATE "C" PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    sealed BYTEA NOT NULL
);

CREATE INDEX queue_writers_by_release ON queue (cluster, namespace, release_name, ticket)
    WHERE writes AND standing <> 'aside' AND release_name IS NOT NULL;
CREATE INDEX queue_admitted_by_release ON queue (cluster, namespace, release_name)
    WHERE standing = 'admitted' AND release_name IS NOT NULL;
CREATE INDEX queue_writers_by_standing ON queue (standing, cluster, ticket) WHERE writes;

ALTER TABLE queue_objects ADD COLUMN blocks_after BIGINT DEFAULT 0;
CREATE INDEX queue_objects_by_place ON queue_objects (collection, name, blocks_after);
DROP INDEX queue_objects_by_name;

ALTER TABLE jobs ADD COLUMN bundle_size BIGINT;

ALTER TABLE queue ADD COLUMN crashes BIGINT NOT NULL DEFAULT 0;
