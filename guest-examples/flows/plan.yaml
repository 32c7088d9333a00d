# `plan` adds the other steps, with `stages.append`.
format: 2
name: plan
components:
  planner: ../build/planner.wasm
  inventory: ../build/inventory.wasm
input: { sku: string, quantity: u32 }
steps:
  - { id: plan, uses: planner.plan, with: "{input}" }
