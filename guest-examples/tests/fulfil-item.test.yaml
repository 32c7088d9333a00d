flow: ../flows/fulfil-item.yaml
policy: ../../policies/development.toml
defaults:
  input: { sku: tea }
  http:
    - { method: POST, url: /reservations, json: { id: r1, cents: 450 } }
    - { method: DELETE, url: /reservations/* }
    - { url: /shipments }
tests:
  - name: an item is reserved and shipped
    expect: { output: { sku: tea, cents: 450 } }

  - name: one that cannot be shipped is released
    http: [{ url: /shipments, status: 422 }]
    expect: { status: failed, steps: { reserve: compensated } }

  - name: failed with no write
    mock:
      reserve: { fail: { class: temporary } }
    expect: { status: failed, error: { step: reserve, code: mocked } }

  - name: cancelled with no write
    mock:
      reserve: { fail: { class: temporary } }
    cancel: { at: reserve }
    expect: { status: cancelled }

  - name: cancelled with reserve undone
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } }, after: 1h }
      reserve.compensate: { output: { body: null }, after: 2s }
    cancel: { at: reserve, after: 30m }
    expect: { status: cancelled, steps: { reserve: compensated } }

  - name: cancelled with ship standing and reserve undone
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } }, after: 1s }
      ship: { output: { body: null }, after: 1h }
      reserve.compensate: { output: { body: null }, after: 3s }
    cancel: { at: ship, after: 30m }
    expect: { status: cancelled, steps: { reserve: compensated, ship: succeeded } }

  - name: parked with no write
    mock:
      reserve: { fail: { class: defect } }
    expect: { status: parked, error: { step: reserve, code: mocked } }

  - name: parked with reserve in doubt
    mock:
      reserve: { inDoubt: true }
    expect: { status: parked, error: { step: reserve, code: in-doubt }, steps: { reserve: parked } }

  - name: parked with reserve standing
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } } }
      ship: { fail: { class: defect } }
    expect: { status: parked, error: { step: ship, code: mocked }, steps: { reserve: succeeded } }

  - name: parked with reserve standing and ship in doubt
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } } }
      ship: { inDoubt: true }
    expect: { status: parked, error: { step: ship, code: in-doubt }, steps: { reserve: succeeded, ship: parked } }

  - name: parked with reserve standing and reserve in doubt
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } } }
      ship: { fail: { class: temporary } }
      reserve.compensate: { inDoubt: true }
    expect: { status: parked, error: { step: reserve, code: in-doubt }, steps: { reserve: parked } }

  - name: parked with reserve and ship standing
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } }, after: 1s }
      ship: { output: { body: null }, after: 1h }
      reserve.compensate: { fail: { class: temporary }, after: 3s }
    cancel: { at: ship, after: 30m }
    expect: { status: parked, error: { step: reserve, code: mocked }, steps: { reserve: parked, ship: succeeded } }

  - name: parked with reserve and ship standing and reserve in doubt
    mock:
      reserve: { output: { body: { id: r1, cents: 450 } }, after: 1s }
      ship: { output: { body: null }, after: 1h }
      reserve.compensate: { inDoubt: true, after: 3s }
    cancel: { at: ship, after: 30m }
    expect: { status: parked, error: { step: reserve, code: in-doubt }, steps: { reserve: parked, ship: succeeded } }
