-- ../0012_one_outbox.sql for PostgreSQL. The comments are there.

ALTER TABLE deliveries RENAME status_key TO topic;
ALTER INDEX deliveries_by_status RENAME TO deliveries_by_topic;
ALTER TABLE deliveries
    ALTER job DROP NOT NULL,
    ALTER seq DROP NOT NULL,
    ADD cluster   TEXT COLLATE "C",
    ADD namespace TEXT COLLATE "C",
    ADD name      TEXT COLLATE "C",
    ADD status    TEXT,
    ADD FOREIGN KEY (cluster, namespace, name) REFERENCES releases ON DELETE CASCADE;

INSERT INTO deliveries (id, receiver, due_at, document, topic, place, cluster, namespace, name, status)
SELECT id, receiver, due_at, document, receiver || ' ' || cluster || '/' || namespace || '/' || name, 1,
    cluster, namespace, name, status
FROM status_deliveries;
DROP TABLE status_deliveries;
CREATE INDEX deliveries_by_release ON deliveries (cluster, namespace, name) WHERE name IS NOT NULL;
