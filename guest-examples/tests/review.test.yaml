flow: ../flows/review.yaml
tests:
  - name: a draft that cannot be priced is asked for again
    signals:
      - { name: submit, payload: { sku: coffee, quantity: 1 } }
      - { name: submit, after: 5d, payload: { sku: tea, quantity: 1 } }
    expect: { record: { status: accepted, total: 450 }, steps: { draft: { visits: 2 } }, elapsed: 5d }
