-- The changes of `2.administration.sqlite.sql`.

ALTER TABLE runs ADD COLUMN details text, ADD COLUMN dismissed bigint;

CREATE TABLE tags (
    tenant text COLLATE "C" NOT NULL, tag text COLLATE "C" NOT NULL, run bigint NOT NULL,
    PRIMARY KEY (tenant, tag, run)
);
CREATE INDEX tags_by_run ON tags (run);

CREATE INDEX components_by_digest ON components (tenant, digest);

CREATE TABLE costs (
    tenant text COLLATE "C" NOT NULL, period bigint NOT NULL, flow text COLLATE "C" NOT NULL,
    component text COLLATE "C" NOT NULL, owner text COLLATE "C" NOT NULL,
    attempts bigint NOT NULL, fuel bigint NOT NULL, micros bigint NOT NULL,
    PRIMARY KEY (tenant, period, flow, component, owner)
);

CREATE TABLE registry (
    tenant text COLLATE "C" NOT NULL, kind text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, value text NOT NULL,
    PRIMARY KEY (tenant, kind, name)
);
CREATE INDEX registry_by_name ON registry (kind, name);

CREATE TABLE audit (tenant text COLLATE "C" NOT NULL, id bigint NOT NULL, entry text NOT NULL, PRIMARY KEY (tenant, id));
