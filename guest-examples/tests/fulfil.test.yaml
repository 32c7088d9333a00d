flow: ../flows/fulfil.yaml
policy: ../../policies/development.toml
defaults:
  input: { items: [{ sku: tea, quantity: 1 }, { sku: mug, quantity: 1 }] }
  http:
    - { method: POST, url: /reservations, json: { id: r1, cents: 450 } }
    - { method: DELETE, url: /reservations/* }
    - { url: /shipments }
tests:
  - name: every item is sent
    expect: { output: { sent: [tea, mug], cents: 900 } }

  - name: one may fail
    mock:
      items/ship[1]: { fail: { code: http-422 } }
    expect: { output: { sent: [tea], problems: [http-422] }, steps: { "items/reserve[1]": compensated } }

  - name: completed with no write
    input: { items: [] }
    expect: { status: completed }

  - name: completed with items/reserve undone
    input: { items: [{ sku: tea, quantity: 3 }] }
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/ship[0]": { fail: { class: temporary } }
      "items/reserve[0].compensate": { output: { body: [] } }
    expect: { status: completed, steps: { "items/reserve[0]": compensated } }

  - name: failed with no write
    mock:
      "items/reserve[0]": { fail: { class: temporary } }
      "items/reserve[1]": { fail: { class: temporary } }
    expect: { status: failed, error: { step: items/reserve, code: mocked } }

  - name: failed with items/reserve undone
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { fail: { class: temporary } }
      "items/ship[0]": { fail: { class: temporary } }
      "items/reserve[0].compensate": { output: { body: null } }
    expect: { status: failed, error: { step: items/ship, code: mocked }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": failed } }

  - name: cancelled with no write
    mock:
      "items/reserve[0]": { fail: { class: temporary } }
    cancel: { at: "items/reserve[0]" }
    expect: { status: cancelled }

  - name: cancelled with items/reserve undone
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/ship[0]": { fail: { class: temporary } }
      "items/reserve[0].compensate": { output: { body: null } }
    cancel: { at: "items/reserve[0].compensate" }
    expect: { status: cancelled, steps: { "items/reserve[0]": compensated, "items/reserve[1]": compensated } }

  - name: cancelled with items/reserve in doubt
    mock:
      "items/reserve[0]": { inDoubt: true, after: 1s }
      "items/reserve[1]": { fail: { class: temporary }, after: 1h }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: cancelled, steps: { "items/reserve[0]": failed, "items/reserve[1]": failed } }

  - name: cancelled with items/ship standing and items/reserve undone
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { output: { body: null }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 3s }
    cancel: { at: "items/ship[0]", after: 30m }
    expect: { status: cancelled, steps: { "items/reserve[0]": compensated, "items/reserve[1]": compensated, "items/ship[1]": succeeded, "items/ship[0]": succeeded } }

  - name: cancelled with items/reserve undone and items/reserve in doubt
    mock:
      "items/reserve[0]": { inDoubt: true, after: 1s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 1h }
      "items/reserve[1].compensate": { output: { body: null }, after: 3s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: cancelled, steps: { "items/reserve[0]": failed, "items/reserve[1]": compensated } }

  - name: cancelled with items/ship standing and items/reserve undone and items/reserve in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/reserve[1]": { inDoubt: true, after: 2s }
      "items/ship[0]": { output: { body: null }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 4s }
    cancel: { at: "items/ship[0]", after: 30m }
    expect: { status: cancelled, steps: { "items/reserve[0]": compensated, "items/reserve[1]": failed, "items/ship[0]": succeeded } }

  - name: cancelled with items/reserve undone and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { inDoubt: true, after: 2s }
      "items/reserve[1]": { fail: { class: temporary }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 4s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: cancelled, steps: { "items/reserve[0]": compensated, "items/reserve[1]": failed, "items/ship[0]": failed } }

  - name: cancelled with items/ship standing and items/reserve undone and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 2s }
      "items/ship[0]": { inDoubt: true, after: 3s }
      "items/ship[1]": { output: { body: null }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 5s }
      "items/reserve[1].compensate": { output: { body: null }, after: 6s }
    cancel: { at: "items/ship[1]", after: 30m }
    expect: { status: cancelled, steps: { "items/reserve[0]": compensated, "items/reserve[1]": compensated, "items/ship[0]": failed, "items/ship[1]": succeeded } }

  - name: parked with no write
    mock:
      "items/reserve[0]": { fail: { class: temporary } }
      "items/reserve[1]": { fail: { class: defect } }
    expect: { status: parked, error: { step: items/reserve, code: mocked } }

  - name: parked with items/reserve in doubt
    mock:
      "items/reserve[0]": { fail: { class: temporary } }
      "items/reserve[1]": { inDoubt: true }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": failed, "items/reserve[1]": parked } }

  - name: parked with items/reserve standing
    input: { items: [{ sku: tea, quantity: 1000000 }] }
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/ship[0]": { fail: { class: temporary } }
      "items/reserve[0].compensate": { fail: { class: temporary } }
    expect: { status: parked, error: { step: items/reserve, code: mocked }, steps: { "items/reserve[0]": parked } }

  - name: parked with items/reserve standing and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { fail: { class: temporary } }
      "items/ship[0]": { inDoubt: true }
    expect: { status: parked, error: { step: items/ship, code: in-doubt }, steps: { "items/reserve[0]": succeeded, "items/reserve[1]": failed, "items/ship[0]": parked } }

  - name: parked with items/reserve standing and items/reserve in doubt
    input: { items: [{ sku: tea, quantity: 1 }] }
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { fail: { class: temporary }, after: 2s }
      "items/reserve[0].compensate": { inDoubt: true, after: 3s }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": parked } }

  - name: parked with items/reserve and items/ship standing
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { output: { body: null }, after: 1h }
      "items/reserve[0].compensate": { fail: { class: temporary }, after: 3s }
    cancel: { at: "items/ship[0]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: mocked }, steps: { "items/reserve[0]": parked, "items/reserve[1]": succeeded, "items/ship[1]": succeeded, "items/ship[0]": succeeded } }

  - name: parked with items/reserve and items/ship standing and items/reserve in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { inDoubt: true }
      "items/ship[0]": { output: { body: null } }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": succeeded, "items/reserve[1]": parked, "items/ship[0]": succeeded } }

  - name: parked with items/reserve standing and items/reserve and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { inDoubt: true }
      "items/ship[0]": { inDoubt: true }
    expect: { status: parked, error: { step: items/ship, code: in-doubt }, steps: { "items/reserve[0]": succeeded, "items/reserve[1]": parked, "items/ship[0]": parked } }

  - name: parked with items/reserve and items/ship standing and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } } }
      "items/ship[0]": { output: { body: null } }
      "items/ship[1]": { inDoubt: true }
    expect: { status: parked, error: { step: items/ship, code: in-doubt }, steps: { "items/reserve[0]": succeeded, "items/reserve[1]": succeeded, "items/ship[0]": succeeded, "items/ship[1]": parked } }

  - name: parked with items/reserve undone and items/reserve in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { inDoubt: true }
      "items/ship[0]": { fail: { class: temporary } }
      "items/reserve[0].compensate": { output: { body: null } }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": parked } }

  - name: parked with items/reserve standing and items/reserve undone
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } } }
      "items/ship[0]": { fail: { class: temporary } }
      "items/ship[1]": { fail: { class: defect } }
      "items/reserve[0].compensate": { output: { body: null } }
    expect: { status: parked, error: { step: items/ship, code: mocked }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": succeeded } }

  - name: parked with items/reserve standing and items/reserve undone and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } } }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } } }
      "items/ship[0]": { fail: { class: temporary } }
      "items/ship[1]": { inDoubt: true }
      "items/reserve[0].compensate": { output: { body: null } }
    expect: { status: parked, error: { step: items/ship, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": succeeded, "items/ship[0]": failed, "items/ship[1]": parked } }

  - name: parked with items/reserve undone and items/reserve and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { inDoubt: true, after: 2s }
      "items/reserve[1]": { inDoubt: true, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 4s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": parked, "items/ship[0]": failed } }

  - name: parked with items/ship standing and items/reserve undone and items/reserve in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/reserve[1]": { inDoubt: true, after: 1h }
      "items/ship[0]": { output: { body: null }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 4s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": parked, "items/ship[0]": succeeded } }

  - name: parked with items/reserve standing and items/reserve undone and items/reserve in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1h }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 3s }
      "items/reserve[1].compensate": { inDoubt: true, after: 4s }
    cancel: { at: "items/reserve[0]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": parked } }

  - name: parked with items/reserve and items/ship standing and items/reserve undone
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { output: { body: null }, after: 2s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 1h }
      "items/reserve[1].compensate": { output: { body: null }, after: 4s }
      "items/reserve[0].compensate": { fail: { class: temporary }, after: 5s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: mocked }, steps: { "items/reserve[0]": parked, "items/reserve[1]": compensated, "items/ship[0]": succeeded } }

  - name: parked with items/reserve and items/ship standing and items/reserve undone and items/reserve in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { output: { body: null }, after: 2s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 1h }
      "items/reserve[1].compensate": { output: { body: null }, after: 4s }
      "items/reserve[0].compensate": { inDoubt: true, after: 5s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": parked, "items/reserve[1]": compensated, "items/ship[0]": succeeded } }

  - name: parked with items/reserve and items/ship standing and items/reserve undone and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 2s }
      "items/ship[0]": { output: { body: null }, after: 1h }
      "items/ship[1]": { inDoubt: true, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 5s }
    cancel: { at: "items/ship[0]", after: 30m }
    expect: { status: parked, error: { step: items/ship, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": succeeded, "items/ship[0]": succeeded, "items/ship[1]": parked } }

  - name: parked with items/reserve and items/ship standing and items/reserve and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 2s }
      "items/ship[0]": { output: { body: null }, after: 1h }
      "items/ship[1]": { inDoubt: true, after: 1h }
      "items/reserve[0].compensate": { inDoubt: true, after: 5s }
    cancel: { at: "items/ship[0]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": parked, "items/reserve[1]": succeeded, "items/ship[0]": succeeded, "items/ship[1]": parked } }

  - name: parked with items/reserve standing and items/reserve undone and items/reserve and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/ship[0]": { inDoubt: true, after: 2s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 4s }
      "items/reserve[1].compensate": { inDoubt: true, after: 5s }
    cancel: { at: "items/reserve[1]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": parked, "items/ship[0]": failed } }

  - name: parked with items/reserve and items/ship standing and items/reserve undone and items/reserve and items/ship in doubt
    mock:
      "items/reserve[0]": { output: { body: { id: r1, cents: 450 } }, after: 1s }
      "items/reserve[1]": { output: { body: { id: r1, cents: 450 } }, after: 2s }
      "items/ship[0]": { inDoubt: true, after: 3s }
      "items/ship[1]": { output: { body: null }, after: 1h }
      "items/reserve[0].compensate": { output: { body: null }, after: 5s }
      "items/reserve[1].compensate": { inDoubt: true, after: 6s }
    cancel: { at: "items/ship[1]", after: 30m }
    expect: { status: parked, error: { step: items/reserve, code: in-doubt }, steps: { "items/reserve[0]": compensated, "items/reserve[1]": parked, "items/ship[0]": failed, "items/ship[1]": succeeded } }

  - name: a second failure undoes the reservation of an item that was sent
    input: { items: [{ sku: tea, quantity: 1 }, { sku: mug, quantity: 1 }, { sku: pot, quantity: 1 }] }
    mock:
      items/reserve: { fail: { code: http-422 }, after: 1s }
      items/reserve[0]: { run: true }
    expect: { status: failed, steps: { "items/ship[0]": succeeded, "items/reserve[0]": compensated } }

  - name: a cancel gives up two writes that are in doubt
    mock:
      items/ship[0]: { inDoubt: true }
      items/reserve[1]: { inDoubt: true, after: 1h }
    cancel: [{ after: 1m }, { after: 2h }]
    expect: { status: cancelled, steps: { "items/reserve[0]": compensated } }

  - name: one item parks while the other is released
    mock:
      items/ship[0]: { fail: { code: http-422 } }
      items/reserve[1]: { fail: { class: defect }, after: 1s }
    expect: { status: parked, steps: { "items/reserve[0]": compensated } }
