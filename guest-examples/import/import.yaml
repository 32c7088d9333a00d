# Imports a CSV file of customers, of any size, and mails a summary with the rows that were rejected.
format: 2
name: import
components: { customers: customers.py }
input: { url: string, notify: string }
# An upsert needs no undoing: the next import mends it.
allow: [{ code: write-not-compensated, step: batches, owner: sales, expires: 2099-01-31 }]
steps:
  - id: download
    http: { url: "{input.url}", as: blob }
    retry: { count: 3 }
  - id: batches
    forEach: { csv: "{steps.download.body}", batch: 1000 }
    concurrency: 4
    uses: customers.upsert
    with: { rows: "{item}", api: "{vars.api}" }
    idempotent: true
    retry: { count: 3 }
  - id: rejects
    uses: customers.join
    effects: []
    with: { parts: "{steps.batches.map(batch, batch.rejects)}" }
  - id: totals
    set:
      imported: "{steps.batches.map(batch, batch.imported).sum()}"
      rejected: "{steps.batches.map(batch, batch.rejected).sum()}"
  - id: summary
    notify:
      to: "{input.notify}"
      subject: Imported {record.imported} customers
      html: <p>From <b>{input.url}</b>, {record.imported} rows were imported and {record.rejected} rejected.</p>
      attachments: [{ name: rejects.csv, content: "{steps.rejects}" }]
output: { imported: "{record.imported}", rejected: "{record.rejected}", rejects: "{steps.rejects}" }
