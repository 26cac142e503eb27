-- The API server's answer to a release's last write of each object, with which a status compares it.
CREATE TABLE baselines (
    cluster           TEXT NOT NULL,
    release_namespace TEXT NOT NULL,
    release_name      TEXT NOT NULL,
    collection        TEXT NOT NULL,
    name              TEXT NOT NULL,
    resource_version  TEXT,          -- a live object of this version needs no comparing
    stamp             BLOB NOT NULL, -- sealed, since it is a digest of the manifest
    sealed            BLOB NOT NULL, -- as in bundles
    PRIMARY KEY (cluster, release_namespace, release_name, collection, name),
    FOREIGN KEY (cluster, release_namespace, release_name, collection, name)
        REFERENCES inventory ON DELETE CASCADE
);

-- What the last periodic check of each release found.
CREATE TABLE statuses (
    cluster    TEXT NOT NULL,
    namespace  TEXT NOT NULL,
    name       TEXT NOT NULL,
    revision   BIGINT NOT NULL,
    checked_at BIGINT NOT NULL,
    health     TEXT NOT NULL,
    drifted    BOOLEAN NOT NULL,
    document   TEXT NOT NULL, -- masked
    announced  TEXT NOT NULL, -- what callbacks have last been told
    PRIMARY KEY (cluster, namespace, name),
    FOREIGN KEY (cluster, namespace, name) REFERENCES releases ON DELETE CASCADE
);

-- The outbox of the callbacks about those. A newer one takes the place of one that is still owed.
CREATE TABLE status_deliveries (
    cluster   TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    receiver  TEXT NOT NULL,
    id        TEXT NOT NULL UNIQUE,
    due_at    BIGINT NOT NULL,
    document  TEXT NOT NULL,
    status    TEXT NOT NULL, -- masked
    PRIMARY KEY (cluster, namespace, name, receiver),
    FOREIGN KEY (cluster, namespace, name) REFERENCES releases ON DELETE CASCADE
);

-- At most one row: the replica that makes the periodic checks, for as long as it has its lease.
CREATE TABLE status_checker (
    id     BIGINT PRIMARY KEY,
    holder TEXT NOT NULL
);
