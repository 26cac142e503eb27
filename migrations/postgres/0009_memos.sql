-- What is remembered of a live object, whichever job or release has written it.
CREATE TABLE memos (
    cluster    TEXT COLLATE "C" NOT NULL,
    namespace  TEXT COLLATE "C" NOT NULL, -- '' for a cluster-scoped object
    collection TEXT COLLATE "C" NOT NULL,
    name       TEXT COLLATE "C" NOT NULL,
    sealed     BYTEA NOT NULL, -- as in bundles
    PRIMARY KEY (cluster, namespace, collection, name)
);

-- A baseline that knows of secret values has no resource_version, and opens as a memo too.
INSERT INTO memos (cluster, namespace, collection, name, sealed)
SELECT cluster, i.namespace, collection, name, b.sealed
FROM baselines b JOIN inventory i USING (cluster, release_namespace, release_name, collection, name)
WHERE b.resource_version IS NULL AND collection NOT LIKE '/Secret/%'
ON CONFLICT DO NOTHING;
