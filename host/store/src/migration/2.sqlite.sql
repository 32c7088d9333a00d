-- From format 1 to format 2.

-- Retention keeps runs with unsettled writes, and must not walk past them in every sweep.
DROP INDEX runs_by_status;
CREATE INDEX runs_by_status ON runs (tenant, status, unsettled);

-- Format 1 did not record which uploads were part of a deploy. Any that a flow then pinned may have been.
ALTER TABLE components ADD COLUMN for_deploy INTEGER NOT NULL DEFAULT 0;
UPDATE components SET for_deploy = 1 WHERE EXISTS (
    SELECT 1 FROM flows WHERE flows.tenant = components.tenant AND flows.at >= components.at
        AND flows.pins LIKE '%"' || components.name || '":"' || components.digest || '"%'
);

-- Callers and triggers get a namespace each. A key that may be either's is marked as both's: see `model/run_key.rs`.
UPDATE runs SET key = char(2) || key WHERE key IS NOT NULL AND (key GLOB 'cron:*' OR key GLOB 'hook:*' OR key GLOB 'jetstream:*');

-- One row.
CREATE TABLE installation (id TEXT NOT NULL, had_flows_in_format_1 INTEGER NOT NULL) STRICT;
INSERT INTO installation SELECT lower(hex(randomblob(8))), EXISTS (SELECT 1 FROM flows);
