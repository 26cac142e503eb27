-- The large bundles, inputs, leftovers and diffs of finished jobs are cut into chunks, and each chunk
-- is stored once. Digests are keyed, since they could otherwise confirm a guess at a secret.
CREATE TABLE chunks (
    digest TEXT PRIMARY KEY,
    sealed BLOB NOT NULL -- deflate blocks, none of them final
);

CREATE TABLE chunk_lists (
    list     TEXT NOT NULL, -- a digest of its chunks' digests
    position BIGINT NOT NULL,
    chunk    TEXT NOT NULL REFERENCES chunks,
    PRIMARY KEY (list, position)
);
CREATE INDEX chunk_lists_by_chunk ON chunk_lists (chunk);
CREATE INDEX chunk_lists_by_start ON chunk_lists (list) WHERE position = 0;

-- A row with a `chunk_list` has an empty `sealed` or `document`. The list '' marks a row that is
-- damaged, and stays as it is.
ALTER TABLE bundles ADD COLUMN chunk_list TEXT;
CREATE INDEX bundles_by_chunk_list ON bundles (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX bundles_to_compact ON bundles (job) WHERE chunk_list IS NULL AND length(sealed) >= 16384;

ALTER TABLE inputs ADD COLUMN chunk_list TEXT;
CREATE INDEX inputs_by_chunk_list ON inputs (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX inputs_to_compact ON inputs (job) WHERE chunk_list IS NULL AND length(sealed) >= 16384;

ALTER TABLE leftovers ADD COLUMN chunk_list TEXT;
CREATE INDEX leftovers_by_chunk_list ON leftovers (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX leftovers_to_compact ON leftovers (job) WHERE chunk_list IS NULL AND length(sealed) >= 16384;

ALTER TABLE diffs ADD COLUMN chunk_list TEXT;
CREATE INDEX diffs_by_chunk_list ON diffs (chunk_list) WHERE chunk_list IS NOT NULL;
CREATE INDEX diffs_to_compact ON diffs (job) WHERE chunk_list IS NULL AND octet_length(document) >= 4096;

-- The length that `document` had.
ALTER TABLE diffs ADD COLUMN bytes BIGINT;
