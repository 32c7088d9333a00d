# Stepbox refuses this flow: its fallback sets goods aside, and nothing would undo that.
format: 2
name: refused
components:
  pricing: ../build/pricing.wasm
  inventory: ../build/inventory.wasm
input: { sku: string, quantity: u32 }
steps:
  - id: quote
    uses: pricing.quote
    with: { sku: "{input.sku}", quantity: "{input.quantity}" }
    fallback: { uses: inventory.clearance-quote }   # refused: fallback-writes
