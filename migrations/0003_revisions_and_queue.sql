-- Only additions, since a replica of an earlier version may be running beside this one.

-- A keyed digest of all the manifests of the release at this revision. NULL if it is not known.
ALTER TABLE jobs ADD COLUMN content TEXT;

-- The manifests of what a release had at a revision besides that revision's bundle.
CREATE TABLE leftovers (
    job    TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    sealed BLOB NOT NULL -- as in bundles
);
