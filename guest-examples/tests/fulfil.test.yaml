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
