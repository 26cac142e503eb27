-- One outbox. A delivery is about a job's event, or about a release's status.
ALTER TABLE deliveries RENAME TO job_deliveries;
CREATE TABLE deliveries (
    id        TEXT PRIMARY KEY,
    receiver  TEXT NOT NULL,
    due_at    BIGINT, -- NULL once it is delivered or given up
    holder    TEXT,   -- the replica that is sending it
    document  TEXT NOT NULL,
    -- Those of one topic are sent in the order of `place`, and a later one supersedes an earlier.
    topic     TEXT,
    place     BIGINT,
    -- For a job's event:
    job       TEXT REFERENCES jobs (id) ON DELETE CASCADE,
    seq       BIGINT,
    -- For a release's status:
    cluster   TEXT,
    namespace TEXT,
    name      TEXT,
    status    TEXT, -- masked
    FOREIGN KEY (cluster, namespace, name) REFERENCES releases ON DELETE CASCADE
);

INSERT INTO deliveries (id, receiver, due_at, holder, document, topic, place, job, seq)
SELECT id, receiver, due_at, holder, document, status_key, place, job, seq FROM job_deliveries;
DROP TABLE job_deliveries;
CREATE INDEX deliveries_by_job ON deliveries (job);
CREATE INDEX deliveries_by_due ON deliveries (receiver, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_topic ON deliveries (topic, place) WHERE topic IS NOT NULL;

INSERT INTO deliveries (id, receiver, due_at, document, topic, place, cluster, namespace, name, status)
SELECT id, receiver, due_at, document, receiver || ' ' || cluster || '/' || namespace || '/' || name, 1,
    cluster, namespace, name, status
FROM status_deliveries;
DROP TABLE status_deliveries;
CREATE INDEX deliveries_by_release ON deliveries (cluster, namespace, name) WHERE name IS NOT NULL;
