flow: ../plugins/checkout.yaml
plugins: { discount/42: ../build/tiered_discount.wasm }
tests:
  - name: a customer's own rule applies
    input: { customer: 42, cents: 20000 }
    expect: { output: { total: 16000 } }

  - name: others pay the full price
    input: { customer: 7, cents: 20000 }
    expect: { output: { total: 20000 } }

  - name: so does one whose plug-in fails
    input: { customer: 42, cents: 20000 }
    mock:
      discount.apply: { fail: { code: timeout } }
    expect: { output: { total: 20000 }, steps: { "off": degraded } }
