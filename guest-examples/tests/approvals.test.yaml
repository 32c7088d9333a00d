flow: ../flows/approvals.yaml
policy: ../../policies/development.toml
defaults:
  input: { what: a new supplier }
  http: [{ url: /chat }]
tests:
  - name: all three approve
    signals:
      - { name: legal, after: 1d, payload: { approved: true } }
      - { name: finance, after: 2d, payload: { approved: true } }
      - { name: security, after: 1h, payload: { approved: true } }
    expect: { output: { approved: true }, elapsed: 2d }

  - name: one refusal ends the other waits
    signals: [{ name: finance, after: 1h, payload: { approved: false } }]
    expect: { output: { approved: false }, steps: { legal: cancelled }, elapsed: 1h }

  - name: completed with no write
    mock:
      ask: { fail: { class: temporary } }
    expect: { status: completed, error: { step: ask, code: mocked } }

  - name: cancelled with ask standing
    mock:
      ask: { output: { body: null } }
    cancel: { at: legal }
    expect: { status: cancelled, steps: { ask: succeeded } }

  - name: cancelled with no write
    mock:
      ask: { fail: { class: temporary } }
    cancel: { at: ask }
    expect: { status: cancelled }

  - name: parked with no write
    mock:
      ask: { fail: { class: defect } }
    expect: { status: parked, error: { step: ask, code: mocked } }

  - name: parked with ask in doubt
    mock:
      ask: { inDoubt: true }
    expect: { status: parked, error: { step: ask, code: in-doubt }, steps: { ask: parked } }
