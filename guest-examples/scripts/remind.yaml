format: 2
name: remind
components: { invoices: invoices.ts, letters: letters.py }
input: { invoice: json }
steps:
  - id: terms
    uses: invoices.terms
    with: { invoice: "{input.invoice}" }
  - id: letter
    uses: letters.reminder
    with: { api: "{vars.api}", terms: "{steps.terms}" }
    retry: { count: 3 }
output: { letter: "{steps.letter}" }
