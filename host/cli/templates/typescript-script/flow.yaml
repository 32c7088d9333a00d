# yaml-language-server: $schema=schemas/flow.json
format: 2
name: "STEP-NAME"
components: { step: step.ts }
input: { name: string }
steps:
  - id: greet
    uses: step.greet
    with: { name: "{input.name}" }
output: { greeting: "{steps.greet.text}" }
