format: 2
name: checkout
components:
  pricing: ../build/pricing.wasm
  list-price: ../build/list_price.wasm
  inventory: ../build/inventory.wasm
input: { sku: string, quantity: u32 }
steps:
  - id: quote
    uses: pricing.quote
    with: { sku: "{input.sku}", quantity: "{input.quantity}" }
    limits: { fuel: 5000000, timeout: 2s, memory: 16MiB }
    retry: { count: 2, every: 100ms }
    fallback: { uses: list-price.quote, classes: [temporary, defect] }
    onError: rejected
  - id: reserve
    uses: inventory.reserve
    with: { sku: "{input.sku}", quantity: "{input.quantity}" }
    onError: rejected
  - id: done
    set: { status: confirmed, total: "{steps.quote.total}", basis: "{steps.quote.basis}" }
    next: end
  - id: rejected
    set: { status: rejected, errorMessage: "{error}" }
