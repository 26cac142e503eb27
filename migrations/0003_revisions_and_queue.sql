-- No column or table goes, since a replica of an earlier version may be running beside this one.

-- What `/readyz` writes. `replicas` is altered first, since a replica's transactions lock it first too.
ALTER TABLE replicas ADD COLUMN probe BLOB;

-- A keyed digest of all the manifests of the release at this revision. NULL if it is not known.
ALTER TABLE jobs ADD COLUMN content TEXT;

-- The manifests of what a release had at a revision besides that revision's bundle.
CREATE TABLE leftovers (
    job    TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    sealed BLOB NOT NULL -- as in bundles
);

-- These find the last writer ahead of a job without reading the rest of the line.
CREATE INDEX queue_writers_by_release ON queue (cluster, namespace, release_name, ticket)
    WHERE writes AND standing <> 'aside' AND release_name IS NOT NULL;
CREATE INDEX queue_admitted_by_release ON queue (cluster, namespace, release_name)
    WHERE standing = 'admitted' AND release_name IS NOT NULL;
CREATE INDEX queue_writers_by_standing ON queue (standing, cluster, ticket) WHERE writes;

-- Only jobs with a higher ticket can have to wait for this row's. It is 0 once the job is admitted,
-- and where an earlier version has made the row, and NULL for a job that writes nothing.
ALTER TABLE queue_objects ADD COLUMN blocks_after BIGINT DEFAULT 0;
CREATE INDEX queue_objects_by_place ON queue_objects (collection, name, blocks_after);
DROP INDEX queue_objects_by_name;

-- The memory that the job's bundle takes once it is parsed; for a revision, with its leftovers.
ALTER TABLE jobs ADD COLUMN bundle_size BIGINT;

-- How many times in a row the server has died while the job ran, without the job getting further.
ALTER TABLE queue ADD COLUMN crashes BIGINT NOT NULL DEFAULT 0;
