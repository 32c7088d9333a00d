-- The changes of `2.coordination.sqlite.sql`.

CREATE TABLE places (
    run bigint PRIMARY KEY, tenant text COLLATE "C" NOT NULL, flow text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
    turn bigint NOT NULL, rival text
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX places_by_key ON places (tenant, flow, key, turn, run);
CREATE INDEX places_held ON places (tenant, flow) WHERE turn = 0;
CREATE INDEX places_queued ON places (tenant, flow, key) WHERE turn > 0;
CREATE INDEX places_of_rivals ON places (tenant, flow, run) WHERE rival IS NOT NULL;

CREATE TABLE aliases (
    tenant text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL, run bigint NOT NULL, fingerprint text NOT NULL,
    at bigint NOT NULL, size bigint NOT NULL, PRIMARY KEY (tenant, key)
);
CREATE INDEX aliases_by_age ON aliases (tenant, at);

CREATE TABLE events (
    tenant text COLLATE "C" NOT NULL, sequence bigint NOT NULL, name text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
    chain bigint NOT NULL, stage bigint NOT NULL, size bigint NOT NULL, payload text NOT NULL, PRIMARY KEY (tenant, sequence)
);
CREATE INDEX events_by_key ON events (tenant, name, key, sequence);
CREATE INDEX events_by_name ON events (tenant, name, sequence);
CREATE INDEX events_by_stage ON events (tenant, stage, sequence);

CREATE TABLE waits (
    tenant text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL, run bigint NOT NULL,
    past bigint NOT NULL, PRIMARY KEY (tenant, name, key, run)
);
CREATE INDEX waits_by_run ON waits (run);
