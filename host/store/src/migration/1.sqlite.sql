-- Format 1. Times are microseconds since 1970.

CREATE TABLE usage (
    tenant TEXT PRIMARY KEY, bytes INTEGER NOT NULL, unfinished INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Components' bytes, in pieces, so that no upload holds up other commits for long.
CREATE TABLE chunks (
    tenant TEXT NOT NULL, digest TEXT NOT NULL, number INTEGER NOT NULL, bytes BLOB NOT NULL,
    PRIMARY KEY (tenant, digest, number)
) STRICT;

CREATE TABLE components (
    tenant TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL,
    digest TEXT NOT NULL, size INTEGER NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (tenant, name, version)
) STRICT, WITHOUT ROWID;

-- A deleted version keeps its row without `source`, so that its number is never used again.
CREATE TABLE flows (
    tenant TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL,
    at INTEGER NOT NULL, pins TEXT NOT NULL, source TEXT,
    PRIMARY KEY (tenant, name, version)
) STRICT;

-- `wake` is when a run that no host holds must be taken up. `code` and `step` repeat parts of `error`.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, flow TEXT NOT NULL, version INTEGER NOT NULL, key TEXT,
    started INTEGER NOT NULL, status TEXT NOT NULL, ended INTEGER, wake INTEGER, code TEXT, step TEXT,
    unsettled INTEGER NOT NULL, bytes INTEGER NOT NULL, error TEXT, state TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_status ON runs (tenant, status);
CREATE INDEX runs_by_flow ON runs (tenant, flow, status);
CREATE INDEX runs_by_code ON runs (tenant, code, status) WHERE code IS NOT NULL;
CREATE INDEX runs_by_step ON runs (tenant, step, status) WHERE step IS NOT NULL;
CREATE INDEX runs_unsettled ON runs (tenant, unsettled, status) WHERE unsettled = 1;
CREATE INDEX runs_by_wake ON runs (tenant, wake) WHERE wake IS NOT NULL;
CREATE UNIQUE INDEX runs_by_key ON runs (tenant, key) WHERE key IS NOT NULL;

-- The rows of a state that is too large for `runs.state`.
CREATE TABLE parts (
    run INTEGER NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (run, name, key)
) STRICT;

CREATE TABLE visits (
    run INTEGER NOT NULL, place INTEGER NOT NULL, visit TEXT NOT NULL, compensation TEXT,
    PRIMARY KEY (run, place)
) STRICT, WITHOUT ROWID;

CREATE TABLE kv (
    tenant TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (tenant, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE cache (
    tenant TEXT NOT NULL, key BLOB NOT NULL, expires INTEGER NOT NULL, output TEXT NOT NULL,
    PRIMARY KEY (tenant, key)
) STRICT;
CREATE INDEX cache_by_expiry ON cache (tenant, expires);
