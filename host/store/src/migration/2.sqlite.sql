-- From format 1 to format 2.

-- Retention keeps runs with unsettled writes, and must not walk past them in every sweep.
DROP INDEX runs_by_status;
CREATE INDEX runs_by_status ON runs (tenant, status, unsettled);
