# yaml-language-server: $schema=schemas/test.json
flow: flow.yaml
tests:
  - name: it greets by name
    input: { name: Ada }
    expect: { status: completed, output: { greeting: "Hello, Ada!" } }

  - name: an empty name fails the run
    input: { name: "" }
    expect: { status: failed, error: { step: greet, code: no-name } }

  - name: a defect parks the run for a person
    input: { name: Ada }
    mock:
      greet: { fail: { code: trap } }
    expect: { status: parked }

  - name: a slow run can be cancelled
    input: { name: Ada }
    mock:
      greet: { run: true, after: 3s }
    cancel: { after: 1s }
    expect: { status: cancelled, elapsed: 1s }
