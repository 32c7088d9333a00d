-- Format 1: the tables of `1.sqlite.sql`, in the same order of columns, and what sharing them takes.

CREATE TABLE format (version bigint NOT NULL);
INSERT INTO format VALUES (0);

-- A host holds its runs until `expires`. `batch` counts its transactions, so it can learn whether one landed.
CREATE TABLE hosts (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, expires timestamptz NOT NULL, batch bigint NOT NULL);

CREATE TABLE usage (tenant text COLLATE "C" PRIMARY KEY, bytes bigint NOT NULL, unfinished bigint NOT NULL);

CREATE TABLE chunks (
    tenant text COLLATE "C" NOT NULL, digest text COLLATE "C" NOT NULL, number bigint NOT NULL, bytes bytea NOT NULL,
    PRIMARY KEY (tenant, digest, number)
);

CREATE TABLE components (
    tenant text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, version bigint NOT NULL,
    digest text COLLATE "C" NOT NULL, size bigint NOT NULL, at bigint NOT NULL,
    PRIMARY KEY (tenant, name, version)
);

CREATE TABLE flows (
    tenant text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, version bigint NOT NULL,
    at bigint NOT NULL, pins text NOT NULL, source text,
    PRIMARY KEY (tenant, name, version)
);

-- Every commit, and every takeover, raises `revision`. A commit that expects another one is refused.
CREATE TABLE runs (
    id bigint PRIMARY KEY, tenant text COLLATE "C" NOT NULL, flow text COLLATE "C" NOT NULL, version bigint NOT NULL,
    key text COLLATE "C", started bigint NOT NULL, status text COLLATE "C" NOT NULL, ended bigint, wake bigint,
    code text COLLATE "C", step text COLLATE "C", unsettled bigint NOT NULL, bytes bigint NOT NULL, error text, state text NOT NULL,
    owner bigint, revision bigint NOT NULL DEFAULT 0
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX runs_by_status ON runs (tenant, status, id);
CREATE INDEX runs_by_flow ON runs (tenant, flow, status, id);
CREATE INDEX runs_by_code ON runs (tenant, code, status, id) WHERE code IS NOT NULL;
CREATE INDEX runs_by_step ON runs (tenant, step, status, id) WHERE step IS NOT NULL;
CREATE INDEX runs_unsettled ON runs (tenant, status, id) WHERE unsettled = 1;
CREATE INDEX runs_by_wake ON runs (tenant, wake) WHERE wake IS NOT NULL;
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE UNIQUE INDEX runs_by_key ON runs (tenant, key) WHERE key IS NOT NULL;

CREATE TABLE parts (
    run bigint NOT NULL, name text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL, value text NOT NULL,
    PRIMARY KEY (run, name, key)
);

CREATE TABLE visits (run bigint NOT NULL, place bigint NOT NULL, visit text NOT NULL, compensation text, PRIMARY KEY (run, place));

CREATE TABLE kv (tenant text COLLATE "C" NOT NULL, key bytea NOT NULL, value bytea NOT NULL, PRIMARY KEY (tenant, key));

CREATE TABLE cache (
    tenant text COLLATE "C" NOT NULL, key bytea NOT NULL, expires bigint NOT NULL, output text NOT NULL,
    PRIMARY KEY (tenant, key)
);
CREATE INDEX cache_by_expiry ON cache (tenant, expires);
