flow: ../flows/payment.yaml
policy: payment.toml
defaults:
  input: { order: o1, cents: 1250, currency: eur }
  http: [{ method: PUT, url: "https://shop.example.com/orders/*/payment" }]
tests:
  - name: the order is marked as paid
    expect: { output: { paid: o1 }, requests: [{ body: { amount: "12.50", currency: EUR } }] }
