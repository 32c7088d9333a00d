# A rejected credential is permanent, and fails the run at once. An outage is temporary, and uses the retries.
format: 2
name: charge
components: { payments: ../build/payments.wasm }
input: { cents: u64 }
steps:
  - id: charge
    uses: payments.charge
    with: { api: "{vars.payments}", cents: "{input.cents}" }
    idempotent: true
    retry: { count: 3, every: 100ms, backoff: 2 }
  - { id: done, set: { charge: "{steps.charge}" } }
