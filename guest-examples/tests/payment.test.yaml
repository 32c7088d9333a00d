flow: ../flows/payment.yaml
policy: payment.toml
defaults:
  input: { order: o1, cents: 1250, currency: eur }
  http: [{ method: PUT, url: "https://shop.example.com/orders/*/payment" }]
tests:
  - name: the order is marked as paid
    expect: { output: { paid: o1 }, requests: [{ body: { amount: "12.50", currency: EUR } }] }

  - name: failed with no write
    mock:
      mark-paid: { fail: { class: temporary } }
    expect: { status: failed, error: { step: mark-paid, code: mocked } }

  - name: cancelled with mark-paid standing
    mock:
      mark-paid: { output: { body: null }, after: 1h }
    cancel: { at: mark-paid, after: 30m }
    expect: { status: cancelled, steps: { mark-paid: succeeded } }

  - name: cancelled with no write
    mock:
      mark-paid: { fail: { class: temporary } }
    cancel: { at: mark-paid }
    expect: { status: cancelled }

  - name: parked with no write
    mock:
      mark-paid: { fail: { class: defect } }
    expect: { status: parked, error: { step: mark-paid, code: mocked } }

  - name: parked with mark-paid in doubt
    mock:
      mark-paid: { inDoubt: true }
    expect: { status: parked, error: { step: mark-paid, code: in-doubt }, steps: { mark-paid: parked } }
