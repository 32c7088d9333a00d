flow: ../scripts/remind.yaml
policy: ../../policies/development.toml
defaults:
  input: { invoice: { customer: c1, cents: 1250, issued: "2026-01-05" } }
  http: [{ url: /customers/c1, json: { name: Ada } }]
tests:
  - name: the letter names the due date
    expect: output.letter.contains('was due on 19 January 2026')

  - name: a bad invoice is refused
    input: { invoice: { cents: -1 } }
    expect: { status: failed, error: { code: bad-invoice } }

  - name: cancelled with no write
    cancel: { at: terms }
    expect: { status: cancelled }

  - name: parked with no write
    mock:
      terms: { fail: { class: defect } }
    expect: { status: parked, error: { step: terms, code: mocked } }
