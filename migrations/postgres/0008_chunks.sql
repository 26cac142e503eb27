-- Running replicas lock `replicas` first, so this cannot deadlock with them.
LOCK TABLE replicas;

-- The large bundles, inputs, leftovers and diffs of finished jobs are cut into chunks, and each chunk
-- is stored once. Digests are keyed, since they could otherwise confirm a guess at a secret.
CREATE TABLE chunks (
    digest TEXT COLLATE "C" PRIMARY KEY,
    sealed BYTEA NOT NULL -- deflate blocks, none of them final
);

CREATE TABLE chunk_lists (
    list     TEXT COLLATE "C" NOT NULL, -- a digest of its chunks' digests
    position BIGINT NOT NULL,
    chunk    TEXT COLLATE "C" NOT NULL REFERENCES chunks,
    PRIMARY KEY (list, position)
);
CREATE INDEX chunk_lists_by_chunk ON chunk_lists (chunk);
CREATE INDEX chunk_lists_by_start ON chunk_lists (list) WHERE position = 0;

-- A row with a `chunk_list` has an empty `sealed` or `document`. The list '' marks a row that is
-- damaged, and stays as it is.
ALTER TABLE bundles ADD COLUMN chunk_list TEXT COLLATE "C";
CREATE INDEX bundles_by_chunk_list ON bundles (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX bundles_to_compact ON bundles (job) WHERE chunk_list IS NULL AND length(sealed) >= 16384;

ALTER TABLE inputs ADD COLUMN chunk_list TEXT COLLATE "C";
CREATE INDEX inputs_by_chunk_list ON inputs (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX inputs_to_compact ON inputs (job) WHERE chunk_list IS NULL AND length(sealed) >= 16384;

ALTER TABLE leftovers ADD COLUMN chunk_list TEXT COLLATE "C";
CREATE INDEX leftovers_by_chunk_list ON leftovers (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX leftovers_to_compact ON leftovers (job) WHERE chunk_list IS NULL AND length(sealed) >= 16384;

ALTER TABLE diffs ADD COLUMN chunk_list TEXT COLLATE "C";
CREATE INDEX diffs_by_chunk_list ON diffs (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX diffs_to_compact ON diffs (job) WHERE chunk_list IS NULL AND octet_length(document) >= 4096;

-- The length that `document` had.
ALTER TABLE diffs ADD COLUMN bytes BIGINT;

-- Nothing is compacted while a replica of version 1 has a lease, and none can take a new one afterwards.
CREATE FUNCTION refuse_replica_without_chunks() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.version < 2 AND EXISTS (SELECT 1 FROM chunks) THEN
        RAISE 'this version of landfall cannot read the database any more; upgrade it';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER replicas_read_chunks BEFORE INSERT ON replicas
    FOR EACH ROW EXECUTE FUNCTION refuse_replica_without_chunks();
