flow: ../flows/checkout.yaml
tests:
  - name: an order is confirmed
    input: { sku: tea, quantity: 2 }
    expect: { record: { status: confirmed, total: 900, basis: live } }

  - name: a bundle that holds itself gets the list price
    input: { sku: sampler, quantity: 1 }
    expect: { record: { status: confirmed }, steps: { quote: { status: degraded, error: { code: fuel } } } }

  - name: an order for more than is left is rejected
    input: { sku: tea, quantity: 2 }
    keys: { taken/tea: "99" }
    expect: { record: { status: rejected }, keys: { taken/tea: "99" } }

  - name: cancelled with no write
    input: { sku: tea, quantity: 2 }
    cancel: { at: quote }
    expect: { status: cancelled }
