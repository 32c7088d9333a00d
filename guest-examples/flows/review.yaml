# A state machine. A draft that cannot be priced goes back to waiting for a new one; a defect parks the run.
format: 2
name: review
components: { pricing: ../build/pricing.wasm }
steps:
  - id: draft
    wait: { signal: submit, type: { sku: string, quantity: u32 } }
  - id: price
    uses: pricing.quote
    with: "{steps.draft}"
    onError: { next: draft, classes: [permanent] }
  - id: accepted
    set: { status: accepted, total: "{steps.price.total}" }
