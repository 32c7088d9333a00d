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

  - name: failed with think standing
    mock:
      think: { output: { body: { text: null, tool: refund, arguments: { order: 7 } } } }
    expect: { status: failed, error: { step: approval, code: timeout }, steps: { think: succeeded } }

  - name: failed with no write
    mock:
      think: { fail: { class: temporary } }
    expect: { status: failed, error: { step: think, code: mocked } }

  - name: cancelled with think standing
    mock:
      think: { output: { body: { text: null, tool: refund, arguments: { order: 7 } } }, after: 1h }
    cancel: { at: think, after: 30m }
    expect: { status: cancelled, steps: { think: succeeded } }

  - name: cancelled with no write
    mock:
      think: { fail: { class: temporary } }
    cancel: { at: think }
    expect: { status: cancelled }

  - name: cancelled with think and tool standing
    input: { question: refund, max-turns: 2 }
    mock:
      think: { output: { body: { text: refund, tool: look-up, arguments: [] } }, after: 1s }
      tool: { output: { body: done }, after: 1h }
    cancel: { at: tool, after: 30m }
    expect: { status: cancelled, steps: { think: succeeded, tool: succeeded } }

  - name: parked with no write
    mock:
      think: { fail: { class: defect } }
    expect: { status: parked, error: { step: think, code: mocked } }

  - name: parked with think in doubt
    mock:
      think: { inDoubt: true }
    expect: { status: parked, error: { step: think, code: in-doubt }, steps: { think: parked } }

  - name: parked with think standing
    mock:
      think: { output: { body: { text: "You are refunded.", tool: text, arguments: null } } }
      tool: { fail: { class: defect } }
    expect: { status: parked, error: { step: tool, code: mocked }, steps: { think: succeeded } }

  - name: parked with think standing and tool in doubt
    input: { question: refund, max-turns: 5 }
    mock:
      think: { output: { body: { text: text, tool: look-up, arguments: null } } }
      tool: { inDoubt: true }
    expect: { status: parked, error: { step: tool, code: in-doubt }, steps: { think: succeeded, tool: parked } }

  - name: parked with think and tool standing
    input: { question: refund, max-turns: 5 }
    mock:
      think: [{ output: { body: { text: text, tool: look-up, arguments: null } } }, { fail: { class: defect } }]
      tool: { output: { body: done } }
    expect: { status: parked, error: { step: think, code: mocked }, steps: { think: parked, tool: succeeded } }

  - name: parked with think and tool standing and think in doubt
    input: { question: refund, max-turns: 5 }
    mock:
      think: [{ output: { body: { text: text, tool: look-up, arguments: null } } }, { inDoubt: true }]
      tool: { output: { body: done } }
    expect: { status: parked, error: { step: think, code: in-doubt }, steps: { think: parked, tool: succeeded } }

  - name: parked with think and tool standing and tool in doubt
    input: { question: "Where is my parcel?", max-turns: 1000000 }
    mock:
      think: [{ output: { body: { text: "You are refunded.", tool: text, arguments: null } } }, { output: { body: { text: refund, tool: look-up, arguments: null } } }]
      tool: [{ output: { body: refund } }, { inDoubt: true }]
    expect: { status: parked, error: { step: tool, code: in-doubt }, steps: { think: succeeded, tool: parked } }

  - name: the model's second answer is lost
    http: [{ url: /model, json: { tool: refund } }, { url: /model, fail: lost }]
    signals: [{ name: approval, payload: { approved: false } }]
    expect: { status: parked, error: { step: think, inDoubt: true } }
