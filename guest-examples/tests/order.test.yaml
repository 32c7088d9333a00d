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

  - name: failed with no write
    mock:
      quote: { fail: { class: temporary } }
    expect: { status: failed, error: { step: quote, code: mocked } }

  - name: failed with reserve undone
    mock:
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 } }
      charge: { fail: { class: temporary } }
      reserve.compensate: { output: null }
    expect: { status: failed, error: { step: charge, code: mocked }, steps: { reserve: compensated } }

  - name: cancelled with no write
    cancel: { at: quote }
    expect: { status: cancelled }

  - name: cancelled with reserve undone
    mock:
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 } }
      charge: { fail: { class: temporary } }
      reserve.compensate: { output: null }
    cancel: { at: charge }
    expect: { status: cancelled, steps: { reserve: compensated } }

  - name: cancelled with charge and reserve undone
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 1h }
      charge.compensate: { output: null, after: 4s }
      reserve.compensate: { output: null, after: 5s }
    cancel: { at: charge, after: 30m }
    expect: { status: cancelled, steps: { reserve: compensated, charge: compensated } }

  - name: cancelled with receipt standing and charge and reserve undone
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 3s }
      receipt: { output: null, after: 1h }
      charge.compensate: { output: null, after: 5s }
      reserve.compensate: { output: null, after: 6s }
    cancel: { at: receipt, after: 30m }
    expect: { status: cancelled, steps: { reserve: compensated, charge: compensated, receipt: succeeded } }

  - name: parked with no write
    mock:
      quote: { fail: { class: defect } }
    expect: { status: parked, error: { step: quote, code: mocked } }

  - name: parked with reserve standing
    mock:
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 } }
      charge: { fail: { class: defect } }
    expect: { status: parked, error: { step: charge, code: mocked }, steps: { reserve: succeeded } }

  - name: parked with charge and reserve standing
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 1h }
      charge.compensate: { fail: { class: temporary }, after: 4s }
    cancel: { at: charge, after: 30m }
    expect: { status: parked, error: { step: charge, code: mocked }, steps: { reserve: succeeded, charge: parked } }

  - name: parked with charge and reserve standing and charge in doubt
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 1h }
      charge.compensate: { inDoubt: true, after: 4s }
    cancel: { at: charge, after: 30m }
    expect: { status: parked, error: { step: charge, code: in-doubt }, steps: { reserve: succeeded, charge: parked } }

  - name: parked with charge and reserve standing and receipt in doubt
    mock:
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 } }
      charge: { output: ch_1 }
      receipt: { inDoubt: true }
    expect: { status: parked, error: { step: receipt, code: in-doubt }, steps: { reserve: succeeded, charge: succeeded, receipt: parked } }

  - name: parked with reserve standing and charge undone
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 1h }
      charge.compensate: { output: null, after: 4s }
      reserve.compensate: { fail: { class: temporary }, after: 5s }
    cancel: { at: charge, after: 30m }
    expect: { status: parked, error: { step: reserve, code: mocked }, steps: { reserve: parked, charge: compensated } }

  - name: parked with charge and receipt and reserve standing
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 3s }
      receipt: { output: null, after: 1h }
      charge.compensate: { fail: { class: temporary }, after: 5s }
    cancel: { at: receipt, after: 30m }
    expect: { status: parked, error: { step: charge, code: mocked }, steps: { reserve: succeeded, charge: parked, receipt: succeeded } }

  - name: parked with charge and receipt and reserve standing and charge in doubt
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 3s }
      receipt: { output: null, after: 1h }
      charge.compensate: { inDoubt: true, after: 5s }
    cancel: { at: receipt, after: 30m }
    expect: { status: parked, error: { step: charge, code: in-doubt }, steps: { reserve: succeeded, charge: parked, receipt: succeeded } }

  - name: parked with receipt and reserve standing and charge undone
    mock:
      quote: { run: true, after: 1s }
      reserve: { output: { id: "0ac3f84260000000-269f0929-1", left: 88 }, after: 2s }
      charge: { output: ch_1, after: 3s }
      receipt: { output: null, after: 1h }
      charge.compensate: { output: null, after: 5s }
      reserve.compensate: { fail: { class: temporary }, after: 6s }
    cancel: { at: receipt, after: 30m }
    expect: { status: parked, error: { step: reserve, code: mocked }, steps: { reserve: parked, charge: compensated, receipt: succeeded } }
