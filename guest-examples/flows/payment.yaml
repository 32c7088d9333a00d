# A signed payment webhook. Stripe sends an event more than once, so its id, which is in the body, starts one run.
# The policy has `verify = { scheme = "stripe", secret = "stripe" }` under `[triggers.hooks.stripe]`.
format: 2
name: payment
input: { order: string, cents: u64, currency: string }
triggers:
  - hook: stripe
    if: request.body.type == "payment_intent.succeeded"
    dedupe: "{request.body.id}"
    input:
      order: "{request.body.data.object.metadata.order}"
      cents: "{request.body.data.object.amount_received}"
      currency: "{request.body.data.object.currency}"
steps:
  - id: mark-paid
    http:
      method: PUT
      url: "{vars.api}/orders/{input.order}/payment"
      json: { amount: "{(input.cents / 100.0).fixed(2)}", currency: "{input.currency.upper()}" }
    idempotent: true
    retry: { count: 5, every: 1s, backoff: 2 }
output: { paid: "{input.order}" }
