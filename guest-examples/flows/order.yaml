format: 2
name: order
components:
  pricing: ../build/pricing.wasm
  inventory: ../build/inventory.wasm
  payments: ../build/payments.wasm
input: { sku: string, quantity: u32, email: string }
defaults: { retry: { count: 3, every: 100ms, backoff: 2 } }
steps:
  - id: quote
    uses: pricing.quote
    with: { sku: "{input.sku}", quantity: "{input.quantity}" }
  - id: reserve
    uses: inventory.reserve
    with: { sku: "{input.sku}", quantity: "{input.quantity}" }
    compensate: { uses: inventory.release, with: { reservation: "{steps.reserve.id}" } }
  - id: charge
    uses: payments.charge
    with: { api: "{vars.payments}", cents: "{steps.quote.total}" }
    idempotent: true
    compensate: { uses: payments.refund, with: { api: "{vars.payments}", charge: "{steps.charge}" }, idempotent: true }
  - id: approval
    if: steps.quote.total > vars.approval-above
    wait:
      signal: approval
      prompt: "Approve {input.quantity} of {input.sku} for {steps.quote.total} cents?"
      type: { approved: bool }
      timeout: 3d
  - id: declined
    if: has(steps.approval) && !steps.approval.approved
    fail: { code: declined, message: "order {run.id} was not approved" }
  - id: receipt
    notify: { to: "{input.email}", subject: "Your receipt", body: "We charged {steps.quote.total} cents." }
  - id: done
    set: { status: paid, charge: "{steps.charge}" }
