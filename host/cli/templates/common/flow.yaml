# yaml-language-server: $schema=schemas/flow.json
format: 2
name: "STEP-NAME"
components:
  "STEP-NAME": STEP-NAME.wasm
input: { name: string }
steps:
  - id: greet
    uses: STEP-NAME.greet
    with: { name: "{input.name}" }
    limits: { timeout: 5s }
    retry: { count: 2, every: 100ms }
  - id: done
    set: { id: "{steps.greet.id}", greeting: "{steps.greet.text}" }
