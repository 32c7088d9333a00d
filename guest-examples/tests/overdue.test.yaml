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
