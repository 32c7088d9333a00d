# Four languages in one flow: Python reads a file, C and Rust work side by side, TypeScript posts the result.
format: 2
name: report
components:
  sales: ../build/sales.wasm
  barcode: ../build/barcode.wasm
  pricing: ../build/pricing.wasm
  webhook: ../build/webhook.wasm
steps:
  - { id: best, uses: sales.best-seller, with: { path: data/sales.csv } }
  - id: facts
    parallel:
      branches:
        barcode: [{ id: ean, uses: barcode.ean13, with: { article: "{steps.best.article}" } }]
        revenue: [{ id: worth, uses: pricing.quote, with: { sku: "{steps.best.sku}", quantity: "{steps.best.quantity}" } }]
  - id: post
    uses: webhook.forward
    with: { url: "{vars.chat}", title: "Best seller: {steps.best.sku}", event: "{steps.facts}" }
  - { id: done, set: { posted: "{steps.post}" } }
