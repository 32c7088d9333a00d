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
