-- Format 1 counted only a part of what it stored, so all is counted anew. The numbers are the overheads of rows.

UPDATE runs SET bytes = 200 + octet_length(state) + coalesce(octet_length(error), 0) + coalesce(2 * octet_length(key), 0)
    + (SELECT coalesce(sum(50 + octet_length(name) + octet_length(parts.key) + octet_length(value)), 0)
        FROM parts WHERE run = runs.id)
    + (SELECT coalesce(sum(50 + octet_length(visit) + coalesce(50 + octet_length(compensation), 0)), 0)
        FROM visits WHERE run = runs.id);

UPDATE usage SET bytes = (SELECT coalesce(sum(runs.bytes), 0) FROM runs WHERE runs.tenant = usage.tenant)
    + (SELECT coalesce(sum(50 + 2 * octet_length(key) + octet_length(value)), 0) FROM kv WHERE kv.tenant = usage.tenant)
    + (SELECT coalesce(sum(150 + octet_length(output)), 0) FROM cache WHERE cache.tenant = usage.tenant)
    + (SELECT coalesce(sum(size), 0) FROM components WHERE components.tenant = usage.tenant)
    + (SELECT coalesce(sum(octet_length(source) + octet_length(pins)), 0) FROM flows WHERE flows.tenant = usage.tenant);
