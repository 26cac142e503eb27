-- A job names the least version that may run it, and a replica the version that it is.
-- `replicas` is altered first, since a running replica's transactions lock it first too.
ALTER TABLE replicas ADD COLUMN version BIGINT NOT NULL DEFAULT 1;

-- No newer job is accepted while a replica of version 1 has a lease. But one that was frozen can
-- take a new lease, and knows nothing of versions. These checks then fail its writes: a claim, since
-- its name has no version in it, and an approval, which would drop what it does not know.
ALTER TABLE queue ADD COLUMN min_version BIGINT NOT NULL DEFAULT 1
    CHECK (min_version = 1 OR holder IS NULL OR holder LIKE 'landfall-v%');
ALTER TABLE jobs ADD COLUMN min_version BIGINT NOT NULL DEFAULT 1
    CHECK (min_version = 1 OR document LIKE '%"min_version":%');
