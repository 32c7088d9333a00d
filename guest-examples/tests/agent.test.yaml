flow: ../flows/agent.yaml
policy: ../../policies/development.toml
defaults:
  input: { question: Where is my parcel? }
  http:
    - { url: /model, json: { tool: refund, arguments: { order: 7 } } }
    - { url: /model, json: { text: You are refunded. } }
    - { url: /tools/*, json: done }
tests:
  - name: an approved refund is made
    signals: [{ name: approval, after: 2h, payload: { approved: true } }]
    expect: { status: completed, output: { answer: You are refunded., turns: 2 }, steps: { tool: succeeded } }

  - name: a declined refund is not
    signals: [{ name: approval, payload: { approved: false } }]
    expect: { status: completed, steps: { tool: skipped } }

  - name: it gives up on a model that never answers
    http: [{ url: /model, json: { tool: look-up } }]
    expect: { status: failed, error: { code: too-many-turns }, steps: { think: { visits: 5 } } }
