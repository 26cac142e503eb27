-- Whether a hook has made the object. No prune deletes those.
ALTER TABLE inventory ADD COLUMN hook BOOLEAN NOT NULL DEFAULT FALSE;
-- A rank has the hook phase in its top byte, which is 1 for what is no hook. But a Namespace or a
-- CRD takes the phase of the first object that needs it.
UPDATE inventory SET hook = TRUE
WHERE rank / 72057594037927936 <> 1 AND collection NOT IN ('/Namespace/', 'apiextensions.k8s.io/CustomResourceDefinition/');

-- False for what the delete of a whole release has spared. Any other release may take that.
ALTER TABLE inventory ADD COLUMN owned BOOLEAN NOT NULL DEFAULT TRUE;
UPDATE inventory SET owned = FALSE
WHERE (cluster, release_namespace, release_name) IN (
    SELECT r.cluster, r.namespace, r.name FROM releases r JOIN jobs j
    ON (j.cluster, j.namespace, j.release_name, j.revision) = (r.cluster, r.namespace, r.name, r.revision)
    WHERE j.action = 'delete' AND j.state = 'succeeded'
    AND j.document LIKE '%"all":true%' AND j.document NOT LIKE '%"resource":[%'
);
