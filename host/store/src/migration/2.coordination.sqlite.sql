-- The tables of format 2 through which runs deal with one another. See `core/src/coordination.rs`.

-- `turn` is 0 for a run that holds a place, and counts up from 1 in a key's queue. It is -1 for a debounced run, whose
-- `key` is then its debounce key. `rival` is `skip` or `replace` until that has been seen to.
CREATE TABLE places (
    run INTEGER PRIMARY KEY, tenant TEXT NOT NULL, flow TEXT NOT NULL, key TEXT NOT NULL, turn INTEGER NOT NULL, rival TEXT
) STRICT;
CREATE INDEX places_by_key ON places (tenant, flow, key, turn);
CREATE INDEX places_held ON places (tenant, flow) WHERE turn = 0;
CREATE INDEX places_queued ON places (tenant, flow, key) WHERE turn > 0;
CREATE INDEX places_of_rivals ON places (tenant, flow) WHERE rival IS NOT NULL;

-- The idempotency keys that no row of `runs` has: those of debounced and skipped starts, and of events.
CREATE TABLE aliases (
    tenant TEXT NOT NULL, key TEXT NOT NULL, run INTEGER NOT NULL, fingerprint TEXT NOT NULL, at INTEGER NOT NULL,
    size INTEGER NOT NULL, PRIMARY KEY (tenant, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX aliases_by_age ON aliases (tenant, at);

-- `stage` is an `EventStage`.
CREATE TABLE events (
    tenant TEXT NOT NULL, sequence INTEGER NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, chain INTEGER NOT NULL,
    stage INTEGER NOT NULL, size INTEGER NOT NULL, payload TEXT NOT NULL, PRIMARY KEY (tenant, sequence)
) STRICT;
CREATE INDEX events_by_key ON events (tenant, name, key, sequence);
CREATE INDEX events_by_name ON events (tenant, name, sequence);
CREATE INDEX events_by_stage ON events (tenant, stage, sequence);

-- The events that are to wake a run which is at rest: those with a sequence above `past`.
CREATE TABLE waits (
    tenant TEXT NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, run INTEGER NOT NULL, past INTEGER NOT NULL,
    PRIMARY KEY (tenant, name, key, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX waits_by_run ON waits (run);
