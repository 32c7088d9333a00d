flow: ../flows/plan.yaml
tests:
  - name: the added steps reserve the goods
    input: { sku: tea, quantity: 2 }
    expect: { record: { status: reserved, left: 98 } }

  - name: or order them
    input: { sku: tea, quantity: 200 }
    expect: { record: { status: back-ordered } }

  - name: failed with no write
    input: { sku: tea, quantity: 2 }
    mock:
      plan: { fail: { class: temporary } }
    expect: { status: failed, error: { step: plan, code: mocked } }

  - name: cancelled with no write
    input: { sku: tea, quantity: 2 }
    mock:
      plan: { output: null }
    cancel: { at: plan }
    expect: { status: cancelled }

  - name: parked with no write
    input: { sku: tea, quantity: 2 }
    mock:
      plan: { fail: { class: defect } }
    expect: { status: parked, error: { step: plan, code: mocked } }
