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
