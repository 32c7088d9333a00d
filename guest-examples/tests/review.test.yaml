flow: ../flows/review.yaml
tests:
  - name: a draft that cannot be priced is asked for again
    signals:
      - { name: submit, payload: { sku: coffee, quantity: 1 } }
      - { name: submit, after: 5d, payload: { sku: tea, quantity: 1 } }
    expect: { record: { status: accepted, total: 450 }, steps: { draft: { visits: 2 } }, elapsed: 5d }

  - name: failed with no write
    mock:
      price: { fail: { class: temporary } }
    signals: [{ name: submit, payload: { sku: coffee, quantity: 1 } }]
    expect: { status: failed, error: { step: price, code: mocked } }

  - name: cancelled with no write
    cancel: { at: draft }
    expect: { status: cancelled }

  - name: parked with no write
    mock:
      price: { fail: { class: defect } }
    signals: [{ name: submit, payload: { sku: coffee, quantity: 1 } }]
    expect: { status: parked, error: { step: price, code: mocked } }
