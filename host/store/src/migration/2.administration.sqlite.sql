-- The tables of format 2 for labels, billing, and what admins keep and do.

-- `details` is JSON, for what lists show of a run and no query looks into.
ALTER TABLE runs ADD COLUMN details TEXT;
ALTER TABLE runs ADD COLUMN dismissed INTEGER;

-- What runs are found by: see `core/src/label.rs`.
CREATE TABLE tags (
    tenant TEXT NOT NULL, tag TEXT NOT NULL, run INTEGER NOT NULL,
    PRIMARY KEY (tenant, tag, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX tags_by_run ON tags (run);

-- A plug-in is stored as the component `~NAME/OWNER`, so a tenant can have very many.
CREATE INDEX components_by_digest ON components (tenant, digest);

-- What attempts have cost: see `core/src/metering.rs`.
CREATE TABLE costs (
    tenant TEXT NOT NULL, period INTEGER NOT NULL, flow TEXT NOT NULL, component TEXT NOT NULL, owner TEXT NOT NULL,
    attempts INTEGER NOT NULL, fuel INTEGER NOT NULL, micros INTEGER NOT NULL,
    PRIMARY KEY (tenant, period, flow, component, owner)
) STRICT, WITHOUT ROWID;

-- Policies, tokens, secrets, pauses and schedules: see `model/admin.rs`.
CREATE TABLE registry (
    tenant TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (tenant, kind, name)
) STRICT;
CREATE INDEX registry_by_name ON registry (kind, name);

-- `id` is made as a run's is. `entry` is JSON.
CREATE TABLE audit (
    tenant TEXT NOT NULL, id INTEGER NOT NULL, entry TEXT NOT NULL,
    PRIMARY KEY (tenant, id)
) STRICT, WITHOUT ROWID;
