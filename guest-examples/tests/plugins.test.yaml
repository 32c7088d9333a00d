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

  - name: failed with no write
    input: { customer: 42, cents: 20000 }
    mock:
      "off": { fail: { class: temporary } }
      off.fallback: { fail: { code: timeout } }
    expect: { status: failed, error: { step: "off", code: mocked } }

  - name: cancelled with no write
    input: { customer: 42, cents: 20000 }
    cancel: { at: "off" }
    expect: { status: cancelled }

  - name: parked with no write
    input: { customer: 42, cents: 20000 }
    mock:
      "off": { fail: { class: defect } }
      off.fallback: { fail: { code: timeout } }
    expect: { status: parked, error: { step: "off", code: mocked } }
