-- People who are signed in. Times are milliseconds on the database's clock.
CREATE TABLE sessions (
    -- Keyed digests of the session's token, and of who it is for.
    id           TEXT COLLATE "C" PRIMARY KEY,
    person       TEXT COLLATE "C" NOT NULL,
    ends_at      BIGINT NOT NULL,
    -- When its claims are next asked of the provider.
    renew_at     BIGINT NOT NULL,
    -- Until when one request has the turn to do that.
    locked_until BIGINT NOT NULL,
    -- The claims and the refresh token.
    sealed       BYTEA NOT NULL
);
CREATE INDEX sessions_by_person ON sessions (person, ends_at);
CREATE INDEX sessions_by_end ON sessions (ends_at);
