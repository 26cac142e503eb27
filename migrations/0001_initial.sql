-- Times are milliseconds since the Unix epoch. "Sealed" is AES-256-GCM under a data key.
-- PostgreSQL gets the same, with its own names for the types (store/postgres.rs).

-- Data keys, each sealed by the operator's key, which is never stored here.
CREATE TABLE data_keys (
    id      INTEGER PRIMARY KEY,
    wrapped BLOB NOT NULL
);

-- The servers that have a lease.
CREATE TABLE replicas (
    id          TEXT PRIMARY KEY,
    renewed_at  BIGINT NOT NULL,
    last_commit BIGINT NOT NULL -- tells it the fate of a commit whose answer was lost
);

CREATE TABLE jobs (
    number          INTEGER PRIMARY KEY,
    id              TEXT NOT NULL UNIQUE,
    state           TEXT NOT NULL,
    action          TEXT NOT NULL,
    cluster         TEXT NOT NULL,
    server          TEXT NOT NULL,
    namespace       TEXT NOT NULL,
    release_name    TEXT,
    revision        BIGINT,
    verified        BOOLEAN NOT NULL DEFAULT FALSE,
    caller          TEXT NOT NULL,
    idempotency_key TEXT,
    request_digest  TEXT,
    created_at      BIGINT NOT NULL,
    finished_at     BIGINT,
    last_event      BIGINT NOT NULL,
    -- The job as the API shows it, and its `callbacks` member, which changes apart from the rest.
    document        TEXT NOT NULL,
    callbacks       TEXT
);
CREATE UNIQUE INDEX jobs_by_idempotency_key ON jobs (caller, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_revision ON jobs (cluster, namespace, release_name, revision) WHERE revision IS NOT NULL;
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX jobs_by_action ON jobs (action, number);
CREATE INDEX jobs_by_cluster ON jobs (cluster, number);
CREATE INDEX jobs_by_namespace ON jobs (namespace, number);
CREATE INDEX jobs_by_release ON jobs (release_name, number) WHERE release_name IS NOT NULL;
CREATE INDEX jobs_by_finish ON jobs (finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE job_labels (
    label  TEXT NOT NULL, -- key=value
    number BIGINT NOT NULL REFERENCES jobs (number) ON DELETE CASCADE,
    PRIMARY KEY (label, number)
);
CREATE INDEX job_labels_by_job ON job_labels (number);

-- The namespaces that a job touches besides its own; '' is the cluster scope.
CREATE TABLE job_namespaces (
    job       TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    namespace TEXT NOT NULL,
    PRIMARY KEY (job, namespace)
);

CREATE TABLE bundles (
    job    TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    sealed BLOB NOT NULL -- deflated JSON
);

CREATE TABLE resources (
    job        TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    position   BIGINT NOT NULL,
    document   TEXT NOT NULL,
    checkpoint BLOB NOT NULL, -- sealed, since its digests could confirm a guess at a secret
    PRIMARY KEY (job, position)
);

CREATE TABLE diffs (
    job      TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    position BIGINT NOT NULL,
    document TEXT NOT NULL, -- masked
    PRIMARY KEY (job, position)
);

CREATE TABLE events (
    job  TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    seq  BIGINT NOT NULL,
    kind TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (job, seq)
);

-- Every job's `state` and `done` events, in the order of their commits. The newest row is never swept.
CREATE TABLE state_changes (
    id    INTEGER PRIMARY KEY,
    job   TEXT NOT NULL,
    seq   BIGINT NOT NULL,
    state TEXT NOT NULL,
    time  BIGINT NOT NULL
);

-- The outbox of callbacks.
CREATE TABLE deliveries (
    id       TEXT PRIMARY KEY,
    job      TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    seq      BIGINT NOT NULL, -- the event to deliver
    receiver TEXT NOT NULL,
    due_at   BIGINT,          -- NULL once it is delivered or given up
    holder   TEXT,            -- the replica that is sending it
    document TEXT NOT NULL
);
CREATE INDEX deliveries_by_job ON deliveries (job);
CREATE INDEX deliveries_by_due ON deliveries (receiver, due_at) WHERE due_at IS NOT NULL;

-- The newest commit that each Git hook has taken up.
CREATE TABLE hook_heads (
    hook         TEXT PRIMARY KEY,
    commit_id    TEXT NOT NULL,
    committed_at BIGINT NOT NULL
);

-- One row for each unfinished job.
CREATE TABLE queue (
    job          TEXT PRIMARY KEY REFERENCES jobs (id),
    -- The place in line. Approval gives a new one.
    ticket       BIGINT NOT NULL,
    -- The order of submission. A rollback has that of the job that it undoes.
    seniority    BIGINT NOT NULL,
    cluster      TEXT NOT NULL,
    namespace    TEXT NOT NULL,
    release_name TEXT,
    writes       BOOLEAN NOT NULL,
    -- unrendered, unlisted (its objects are not in queue_objects yet), listed, admitted, or aside.
    standing     TEXT NOT NULL,
    behind       TEXT,
    -- When a worker should take it up; NULL while it is behind another.
    due_at       BIGINT,
    -- The replica that is running it, and since when.
    holder       TEXT,
    leased_at    BIGINT,
    ran_ms       BIGINT NOT NULL DEFAULT 0,
    cancellation TEXT
);
CREATE INDEX queue_by_ticket ON queue (ticket);
CREATE INDEX queue_by_due ON queue (due_at, ticket) WHERE holder IS NULL;
CREATE INDEX queue_by_cancellation ON queue (holder) WHERE cancellation IS NOT NULL;
CREATE INDEX queue_by_behind ON queue (behind) WHERE behind IS NOT NULL;
CREATE INDEX queue_by_release ON queue (cluster, namespace, release_name);
CREATE INDEX queue_by_standing ON queue (standing, cluster);

CREATE TABLE queue_objects (
    job        TEXT NOT NULL REFERENCES queue (job) ON DELETE CASCADE,
    collection TEXT NOT NULL, -- group/Kind/namespace
    name       TEXT NOT NULL, -- '' for every object of the collection
    PRIMARY KEY (job, collection, name)
);
CREATE INDEX queue_objects_by_name ON queue_objects (collection, name);

CREATE TABLE releases (
    cluster   TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    server    TEXT NOT NULL,
    revision  BIGINT NOT NULL,
    PRIMARY KEY (cluster, namespace, name)
);

-- What each release has applied. Only a Namespace is ever on two records.
CREATE TABLE inventory (
    cluster           TEXT NOT NULL,
    release_namespace TEXT NOT NULL,
    release_name      TEXT NOT NULL,
    collection        TEXT NOT NULL,
    name              TEXT NOT NULL,
    api_version       TEXT NOT NULL,
    namespace         TEXT NOT NULL, -- '' for a cluster-scoped object
    uid               TEXT,
    since_revision    BIGINT NOT NULL,
    created           BOOLEAN NOT NULL, -- false if the object was there before the release
    rank              BIGINT NOT NULL,
    PRIMARY KEY (cluster, release_namespace, release_name, collection, name)
);
CREATE INDEX inventory_by_object ON inventory (cluster, collection, name);
