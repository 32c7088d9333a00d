flow: ../flows/plan.yaml
tests:
  - name: the added steps reserve the goods
    input: { sku: tea, quantity: 2 }
    expect: { record: { status: reserved, left: 98 } }

  - name: or order them
    input: { sku: tea, quantity: 200 }
    expect: { record: { status: back-ordered } }
