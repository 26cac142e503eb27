-- Two versions never work on one database at once, so no job names the version that it needs.
ALTER TABLE queue DROP COLUMN min_version;
ALTER TABLE jobs DROP COLUMN min_version;
