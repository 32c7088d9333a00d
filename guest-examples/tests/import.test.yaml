flow: ../import/import.yaml
policy: ../../policies/development.toml
defaults:
  input: { url: "http://127.0.0.1:8080/customers.csv", notify: sales@example.com }
  http:
    - { url: /customers.csv, body: "id,name,email,balance\n1,Ada,ada@example.com,1.50\n2,Bob,nowhere,0\n" }
    - { method: PUT, url: /customers }
tests:
  - name: a bad row is mailed back
    expect:
      output: { imported: 1, rejected: 1 }
      that: mail[0].attachments[0].text.contains('has no @')

  - name: failed with batches standing
    mock:
      download: { output: { body: { text: "a\n1\n" } } }
      "batches[0]": { output: { imported: 1, rejected: 1, rejects: { text: "a\n1\n" } } }
      rejects: { fail: { class: temporary } }
    expect: { status: failed, error: { step: rejects, code: mocked }, steps: { "batches[0]": succeeded } }

  - name: completed with summary standing
    mock:
      download: { output: { body: { text: "" } } }
      rejects: { output: { text: "a\n1\n" } }
      summary: { output: null }
    expect: { status: completed, steps: { summary: succeeded } }

  - name: failed with no write
    mock:
      download: { fail: { class: temporary } }
    expect: { status: failed, error: { step: download, code: mocked } }

  - name: cancelled with no write
    mock:
      download: { output: { body: { text: "a\n1\n" } } }
    cancel: { at: download }
    expect: { status: cancelled }

  - name: cancelled with batches standing
    mock:
      download: { output: { body: { text: "a\n1\n" } } }
      "batches[0]": { output: { imported: 1, rejected: 1, rejects: { text: "a\n1\n" } } }
    cancel: { at: rejects }
    expect: { status: cancelled, steps: { "batches[0]": succeeded } }

  - name: cancelled with summary standing
    mock:
      download: { output: { body: { text: "" } }, after: 1s }
      rejects: { run: true, after: 2s }
      summary: { output: null, after: 1h }
    cancel: { at: summary, after: 30m }
    expect: { status: cancelled, steps: { summary: succeeded } }

  - name: cancelled with batches and summary standing
    mock:
      download: { output: { body: { text: "a\n1\n" } }, after: 1s }
      "batches[0]": { output: { imported: 1, rejected: 1, rejects: { text: "a\n1\n" } }, after: 2s }
      rejects: { run: true, after: 3s }
      summary: { output: null, after: 1h }
    cancel: { at: summary, after: 30m }
    expect: { status: cancelled, steps: { "batches[0]": succeeded, summary: succeeded } }

  - name: parked with no write
    mock:
      download: { fail: { class: defect } }
    expect: { status: parked, error: { step: download, code: mocked } }

  - name: parked with batches in doubt
    mock:
      download: { output: { body: { text: "a\n1\n" } } }
      "batches[0]": { inDoubt: true }
    expect: { status: parked, error: { step: batches, code: in-doubt }, steps: { "batches[0]": parked } }

  - name: parked with summary in doubt
    mock:
      download: { output: { body: { text: "" } } }
      rejects: { output: { text: "a\n1\n" } }
      summary: { inDoubt: true }
    expect: { status: parked, error: { step: summary, code: in-doubt }, steps: { summary: parked } }

  - name: parked with batches standing
    mock:
      download: { output: { body: { text: "a\n1\n" } } }
      "batches[0]": { output: { imported: 1, rejected: 1, rejects: { text: "a\n1\n" } } }
      rejects: { fail: { class: defect } }
    expect: { status: parked, error: { step: rejects, code: mocked }, steps: { "batches[0]": succeeded } }

  - name: parked with batches standing and summary in doubt
    mock:
      download: { output: { body: { text: "a\n1\n" } } }
      "batches[0]": { output: { imported: 1, rejected: 1, rejects: { text: "a\n1\n" } } }
      summary: { inDoubt: true }
    expect: { status: parked, error: { step: summary, code: in-doubt }, steps: { "batches[0]": succeeded, summary: parked } }

  - name: the answer to the second batch is lost
    mock:
      download: { output: { body: { file: 1001-customers.csv } } }
      batches[1]: { inDoubt: true }
    expect: { status: parked, steps: { "batches[0]": succeeded, "batches[1]": parked } }
