flow: ../flows/overdue.yaml
policy: ../../policies/development.toml
defaults:
  input: { customer: c1 }
  http:
    - { url: /customers/*/invoices, json: { items: [{ days: 40, cents: 100 }, { days: 3, cents: 5 }], next: p2 } }
    - { url: /customers/*/invoices, json: { items: [{ days: 31, cents: 20 }] } }
    - { url: /chat }
tests:
  - name: late invoices are summed over all pages
    expect: { output: { owed: 120 }, steps: { page: { visits: 2 } }, that: "requests[2].body.contains('2 invoices')" }

  - name: with none, the chat is not told
    http: [{ url: /customers/*/invoices, json: { items: [] } }]
    expect: { output: { owed: 0 }, steps: { tell: skipped } }

  - name: failed with no write
    mock:
      page: { fail: { class: temporary } }
    expect: { status: failed, error: { step: page, code: mocked } }

  - name: cancelled with no write
    mock:
      page: { output: { body: { items: [{ days: 40, cents: 100 }, { days: 3, cents: 5 }], next: p2 } } }
    cancel: { at: page }
    expect: { status: cancelled }

  - name: cancelled with tell standing
    input: { customer: "null", page-size: 1000000 }
    mock:
      page: { output: { body: { items: [{ days: 128, cents: 31 }] } }, after: 1s }
      tell: { output: { body: null }, after: 1h }
    cancel: { at: tell, after: 30m }
    expect: { status: cancelled, steps: { tell: succeeded } }

  - name: parked with no write
    mock:
      page: { fail: { class: defect } }
    expect: { status: parked, error: { step: page, code: mocked } }

  - name: parked with tell in doubt
    input: { customer: "null", page-size: 1000000 }
    mock:
      page: { output: { body: { items: [{ days: 128, cents: 31 }] } }, after: 1s }
      tell: { inDoubt: true, after: 2s }
    expect: { status: parked, error: { step: tell, code: in-doubt }, steps: { tell: parked } }

  - name: an amount that is no number fails the run after the chat was told
    http: [{ url: /customers/*/invoices, json: { items: [{ days: 40, cents: many }] } }]
    expect: { status: failed, steps: { tell: succeeded } }
