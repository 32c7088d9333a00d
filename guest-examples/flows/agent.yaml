# An agent loop. The model answers or asks for a tool, for five turns at most. A refund needs a person's approval.
format: 2
name: agent
input: { question: string, max-turns: u32 = 5 }
steps:
  - id: begin
    set: { turns: 0, messages: [{ role: user, content: "{input.question}" }] }
  - id: think
    http:
      method: POST
      url: "{vars.api}/model"
      json: { messages: "{record.messages}", tools: [look-up, refund] }
      type: { text: option<string>, tool: option<string>, arguments: option<json> }
    idempotent: true
    retry: { count: 3, every: 1s, backoff: 2 }
  - id: note
    set:
      turns: "{record.turns + 1}"
      messages: "{record.messages + [{'role': 'assistant', 'content': steps.think.body}]}"
  - id: decide
    choose:
      - { when: "!has(steps.think.body.tool)", next: end }
      - { when: record.turns >= input.max-turns, next: give-up }
    else: approval
  - id: approval
    if: steps.think.body.tool == "refund"
    wait: { signal: approval, type: { approved: bool }, timeout: 1d }
  - id: tool
    if: steps.approval.approved ?? true
    http: { method: POST, url: "{vars.api}/tools/{steps.think.body.tool}", json: "{steps.think.body.arguments}" }
  - id: observe
    set:
      messages: "{record.messages + [{'role': 'tool', 'content': steps.tool.body ?? 'a person declined this'}]}"
    next: think
  - id: give-up
    fail: { code: too-many-turns, message: "no answer after {record.turns} turns" }
allow:
  - { code: write-not-compensated, step: think, owner: support }
  - { code: write-not-compensated, step: tool, owner: support }
output: { answer: "{steps.think.body.text}", turns: "{record.turns}" }
