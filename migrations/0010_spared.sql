-- Since when the delete of a release with `ttl` has left a Namespace or a CRD for what that holds.
-- Until it is gone, `expiry_due_at` is when to look again.
ALTER TABLE releases ADD COLUMN spared_at BIGINT;
