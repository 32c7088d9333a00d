format: 2
name: invoice
components: { invoices: ../build/invoices.wasm }
input: { email: string, cents: u64 }
steps:
  - id: issue
    uses: invoices.issue
    with: { customer: "{input.email}", cents: "{input.cents}" }
  - id: send
    notify: { to: "{input.email}", subject: "Invoice {steps.issue}", body: "You owe {input.cents} cents." }
    retry: { count: 4, every: 200ms, backoff: 2 }
    onError: send-failed
  - { id: sent, set: { status: sent, invoice: "{steps.issue}" }, next: end }
  - { id: send-failed, set: { status: send-failed, invoice: "{steps.issue}", errorMessage: "{error}" } }
