format: 2
name: calls
components:
  steps: steps.ts
input: { n: u32 }
steps:
  - { id: double, uses: steps.double, with: { n: "{input.n}" } }
  - { id: read, http: { url: "{vars.api}/healthz", type: string } }
  - { id: write, http: { method: POST, url: "{vars.api}/nowhere/{input.n}", json: { n: "{steps.double}" }, accept: [404] } }
  - { id: sum, set: { n: "{(input.n * 3 - 1) % 10 + steps.write.status}" } }
output: "{record.n}"
