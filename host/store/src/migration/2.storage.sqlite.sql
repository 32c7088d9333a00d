-- The tables of format 2 for large values, signatures and blobs.

-- A table WITHOUT ROWID keeps whole rows in its inner pages, so large ones made every look-up in it slow.
CREATE TABLE new_visits (
    run INTEGER NOT NULL, place INTEGER NOT NULL, visit TEXT NOT NULL, compensation TEXT,
    PRIMARY KEY (run, place)
) STRICT;
INSERT INTO new_visits SELECT * FROM visits;
DROP TABLE visits;
ALTER TABLE new_visits RENAME TO visits;

CREATE TABLE new_kv (tenant TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, PRIMARY KEY (tenant, key)) STRICT;
INSERT INTO new_kv SELECT * FROM kv;
DROP TABLE kv;
ALTER TABLE new_kv RENAME TO kv;

-- Large values, cut up and compressed: see `model/piece.rs`. `size` is what a piece counts for in the usage.
CREATE TABLE pieces (
    tenant TEXT NOT NULL, digest BLOB NOT NULL, size INTEGER NOT NULL, bytes BLOB NOT NULL,
    PRIMARY KEY (tenant, digest)
) STRICT;

-- A piece is stored for as long as it has a holder. That is a run, or if it is negative a commit that is being staged.
CREATE TABLE holdings (
    tenant TEXT NOT NULL, holder INTEGER NOT NULL, digest BLOB NOT NULL,
    PRIMARY KEY (tenant, holder, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX holdings_by_digest ON holdings (tenant, digest);

-- What the compiler's process has read off each component. Those of format 1 get theirs when they are first used.
CREATE TABLE signatures (tenant TEXT NOT NULL, digest TEXT NOT NULL, wit TEXT NOT NULL, PRIMARY KEY (tenant, digest)) STRICT;

-- One copy of a blob's bytes: see `model/blob.rs`. A draft has no digest yet. One to be deleted has none, and `expires` 0.
CREATE TABLE blobs (
    tenant TEXT NOT NULL, copy INTEGER NOT NULL, digest BLOB, size INTEGER NOT NULL, host INTEGER, expires INTEGER NOT NULL,
    PRIMARY KEY (tenant, copy)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX blobs_by_digest ON blobs (tenant, digest);

-- A blob is stored for as long as it has a hold. Only those of runs have no `expires`.
CREATE TABLE blob_holds (
    tenant TEXT NOT NULL, holder INTEGER NOT NULL, digest BLOB NOT NULL, host INTEGER, expires INTEGER,
    repeated INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, holder, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_holds_by_digest ON blob_holds (tenant, digest);
