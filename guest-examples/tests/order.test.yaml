flow: ../flows/order.yaml
policy: ../../policies/development.toml
defaults:
  input: { sku: tea, quantity: 2, email: ada@example.com }
  http:
    - { method: POST, url: /charges, json: { id: ch_1 } }
    - { method: POST, url: /refunds, json: {} }
tests:
  - name: a small order is charged, and gets a receipt
    keys: { taken/tea: "10" }
    expect:
      status: completed
      record: { status: paid, charge: ch_1 }
      steps: { approval: skipped }
      keys: { taken/tea: "12" }
      requests: [{ method: POST, body: { cents: 900 } }]
      mail: [{ to: [ada@example.com], body: We charged 900 cents. }]

  - name: a declined order is refunded
    input: { sku: tea, quantity: 90, email: ada@example.com }
    mock:
      charge: [{ fail: { class: temporary, code: http-503 } }, { output: ch_1 }]
      charge.compensate: { output: null }
    signals: [{ name: approval, after: 2d, payload: { approved: false } }]
    expect:
      status: failed
      error: { code: declined }
      steps:
        charge: { status: compensated, attempts: 2 }
        charge.compensate: { with: { charge: ch_1 } }
      keys: { taken/tea: "0" }
      elapsed: 2d

  - name: nobody approves within three days
    input: { sku: tea, quantity: 90, email: ada@example.com }
    expect: { status: failed, error: { step: approval }, elapsed: 3d, that: "size(requests) == 2 && size(mail) == 0" }

  - name: a person finds that a lost charge went through
    http: [{ url: /charges, fail: lost }]
    verdicts: [{ step: charge, verdict: succeeded, output: ch_7, after: 1h }]
    expect: { status: completed, record: { charge: ch_7 }, steps: { charge: { attempts: 4 } } }
