format: 2
name: checkout
components: { standard: ../build/standard_discount.wasm }
plugins:
  discount: { like: standard, owner: "{input.customer}", effects: [] }
input: { customer: u32, cents: u32 }
labels: { customer: "{input.customer}" }
steps:
  - id: off
    uses: discount.apply
    with: { cents: "{input.cents}" }
    limits: { fuel: 5000000, timeout: 2s }
    fallback: { uses: standard.apply }
output: { total: "{steps.off}" }
