-- The new tables of `2.storage.sqlite.sql`.

CREATE TABLE pieces (
    tenant text COLLATE "C" NOT NULL, digest bytea NOT NULL, size bigint NOT NULL, bytes bytea NOT NULL,
    PRIMARY KEY (tenant, digest)
);
-- They are compressed already.
ALTER TABLE pieces ALTER COLUMN bytes SET STORAGE EXTERNAL;

-- Trying to compress a value of megabytes takes tens of milliseconds, for which all of a host's commits would wait.
ALTER TABLE kv ALTER COLUMN value SET STORAGE EXTERNAL;
ALTER TABLE cache ALTER COLUMN output SET STORAGE EXTERNAL;

CREATE TABLE holdings (
    tenant text COLLATE "C" NOT NULL, holder bigint NOT NULL, digest bytea NOT NULL,
    PRIMARY KEY (tenant, holder, digest)
);
CREATE INDEX holdings_by_digest ON holdings (tenant, digest);

CREATE TABLE signatures (
    tenant text COLLATE "C" NOT NULL, digest text COLLATE "C" NOT NULL, wit text NOT NULL,
    PRIMARY KEY (tenant, digest)
);

CREATE TABLE blobs (
    tenant text COLLATE "C" NOT NULL, copy bigint NOT NULL, digest bytea, size bigint NOT NULL, host bigint,
    expires bigint NOT NULL,
    PRIMARY KEY (tenant, copy)
);
CREATE UNIQUE INDEX blobs_by_digest ON blobs (tenant, digest);

CREATE TABLE blob_holds (
    tenant text COLLATE "C" NOT NULL, holder bigint NOT NULL, digest bytea NOT NULL, host bigint, expires bigint,
    repeated bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, holder, digest)
);
CREATE INDEX blob_holds_by_digest ON blob_holds (tenant, digest);
