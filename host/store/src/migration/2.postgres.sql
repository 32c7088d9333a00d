-- From format 1 to format 2: the changes of `2.sqlite.sql`, and what sharing takes.

-- A host checks the format only when it starts. An older one that was frozen or cut off during the migration must not
-- get a lease again. Those of format 1 do not know this column, and so join with its default.
ALTER TABLE hosts ADD COLUMN format bigint NOT NULL DEFAULT 1;
ALTER TABLE hosts ADD CONSTRAINT this_store_needs_a_newer_stepbox CHECK (format >= 2) NOT VALID;

DROP INDEX runs_by_status;
CREATE INDEX runs_by_status ON runs (tenant, status, unsettled, id);

ALTER TABLE components ADD COLUMN for_deploy bigint NOT NULL DEFAULT 0;
UPDATE components SET for_deploy = 1 WHERE EXISTS (
    SELECT 1 FROM flows WHERE flows.tenant = components.tenant AND flows.at >= components.at
        AND flows.pins LIKE '%"' || components.name || '":"' || components.digest || '"%'
);

UPDATE runs SET key = chr(2) || key WHERE key ~ '^(cron|hook|jetstream):';

CREATE TABLE installation (id text NOT NULL, had_flows_in_format_1 bigint NOT NULL);
INSERT INTO installation SELECT left(md5(random()::text || clock_timestamp()::text), 16), (EXISTS (SELECT 1 FROM flows))::int;
