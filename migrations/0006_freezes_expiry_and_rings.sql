-- Times during which jobs may not write. A row goes when it is lifted, or some time after its end.
CREATE TABLE freezes (
    id        TEXT PRIMARY KEY,
    starts_at BIGINT NOT NULL,
    ends_at   BIGINT, -- NULL until it is lifted
    document  TEXT NOT NULL
);
