-- ../0001_initial.sql with PostgreSQL's types. The comments are there.
-- COLLATE "C" sorts text by bytes, as SQLite does.

CREATE TABLE data_keys (
    id      BIGINT PRIMARY KEY,
    wrapped BYTEA NOT NULL
);

CREATE TABLE replicas (
    id          TEXT COLLATE "C" PRIMARY KEY,
    renewed_at  BIGINT NOT NULL,
    last_commit BIGINT NOT NULL
);

CREATE TABLE jobs (
    number          BIGINT PRIMARY KEY,
    id              TEXT COLLATE "C" NOT NULL UNIQUE,
    state           TEXT COLLATE "C" NOT NULL,
    action          TEXT COLLATE "C" NOT NULL,
    cluster         TEXT COLLATE "C" NOT NULL,
    server          TEXT COLLATE "C" NOT NULL,
    namespace       TEXT COLLATE "C" NOT NULL,
    release_name    TEXT COLLATE "C",
    revision        BIGINT,
    verified        BOOLEAN NOT NULL DEFAULT FALSE,
    caller          TEXT COLLATE "C" NOT NULL,
    idempotency_key TEXT COLLATE "C",
    request_digest  TEXT COLLATE "C",
    created_at      BIGINT NOT NULL,
    finished_at     BIGINT,
    last_event      BIGINT NOT NULL,
    document        TEXT COLLATE "C" NOT NULL,
    callbacks       TEXT COLLATE "C"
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
    label  TEXT COLLATE "C" NOT NULL,
    number BIGINT NOT NULL REFERENCES jobs (number) ON DELETE CASCADE,
    PRIMARY KEY (label, number)
);
CREATE INDEX job_labels_by_job ON job_labels (number);

CREATE TABLE job_namespaces (
    job       TEXT COLLATE "C" NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    namespace TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (job, namespace)
);

CREATE TABLE bundles (
    job    TEXT COLLATE "C" PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    sealed BYTEA NOT NULL
);

CREATE TABLE resources (
    job        TEXT COLLATE "C" NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    position   BIGINT NOT NULL,
    document   TEXT COLLATE "C" NOT NULL,
    checkpoint BYTEA NOT NULL,
    PRIMARY KEY (job, position)
);

CREATE TABLE diffs (
    job      TEXT COLLATE "C" NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    position BIGINT NOT NULL,
    document TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (job, position)
);

CREATE TABLE events (
    job  TEXT COLLATE "C" NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    seq  BIGINT NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    data TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (job, seq)
);

CREATE TABLE state_changes (
    id    BIGINT PRIMARY KEY,
    job   TEXT COLLATE "C" NOT NULL,
    seq   BIGINT NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    time  BIGINT NOT NULL
);

CREATE TABLE deliveries (
    id       TEXT COLLATE "C" PRIMARY KEY,
    job      TEXT COLLATE "C" NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    seq      BIGINT NOT NULL,
    receiver TEXT COLLATE "C" NOT NULL,
    due_at   BIGINT,
    holder   TEXT COLLATE "C",
    document TEXT COLLATE "C" NOT NULL
);
CREATE INDEX deliveries_by_job ON deliveries (job);
CREATE INDEX deliveries_by_due ON deliveries (receiver, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE hook_heads (
    hook         TEXT COLLATE "C" PRIMARY KEY,
    commit_id    TEXT COLLATE "C" NOT NULL,
    committed_at BIGINT NOT NULL
);

CREATE TABLE queue (
    job          TEXT COLLATE "C" PRIMARY KEY REFERENCES jobs (id),
    ticket       BIGINT NOT NULL,
    seniority    BIGINT NOT NULL,
    cluster      TEXT COLLATE "C" NOT NULL,
    namespace    TEXT COLLATE "C" NOT NULL,
    release_name TEXT COLLATE "C",
    writes       BOOLEAN NOT NULL,
    standing     TEXT COLLATE "C" NOT NULL,
    behind       TEXT COLLATE "C",
    due_at       BIGINT,
    holder       TEXT COLLATE "C",
    leased_at    BIGINT,
    ran_ms       BIGINT NOT NULL DEFAULT 0,
    cancellation TEXT COLLATE "C"
);
CREATE INDEX queue_by_ticket ON queue (ticket);
CREATE INDEX queue_by_due ON queue (due_at, ticket) WHERE holder IS NULL;
CREATE INDEX queue_by_cancellation ON queue (holder) WHERE cancellation IS NOT NULL;
CREATE INDEX queue_by_behind ON queue (behind) WHERE behind IS NOT NULL;
CREATE INDEX queue_by_release ON queue (cluster, namespace, release_name);
CREATE INDEX queue_by_standing ON queue (standing, cluster);

CREATE TABLE queue_objects (
    job        TEXT COLLATE "C" NOT NULL REFERENCES queue (job) ON DELETE CASCADE,
    collection TEXT COLLATE "C" NOT NULL,
    name       TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (job, collection, name)
);
CREATE INDEX queue_objects_by_name ON queue_objects (collection, name);

CREATE TABLE releases (
    cluster   TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    server    TEXT COLLATE "C" NOT NULL,
    revision  BIGINT NOT NULL,
    PRIMARY KEY (cluster, namespace, name)
);

CREATE TABLE inventory (
    cluster           TEXT COLLATE "C" NOT NULL,
    release_namespace TEXT COLLATE "C" NOT NULL,
    release_name      TEXT COLLATE "C" NOT NULL,
    collection        TEXT COLLATE "C" NOT NULL,
    name              TEXT COLLATE "C" NOT NULL,
    api_version       TEXT COLLATE "C" NOT NULL,
    namespace         TEXT COLLATE "C" NOT NULL,
    uid               TEXT COLLATE "C",
    since_revision    BIGINT NOT NULL,
    created           BOOLEAN NOT NULL,
    rank              BIGINT NOT NULL,
    PRIMARY KEY (cluster, release_namespace, release_name, collection, name)
);
CREATE INDEX inventory_by_object ON inventory (cluster, collection, name);
