# Three people must approve. The first refusal ends the other two waits, and their links die.
format: 2
name: approvals
input: { what: string }
steps:
  - id: ask
    http:
      method: POST
      url: "{vars.chat}"
      json:
        text: "Please approve: {input.what}"
        links: { legal: "{signals.legal.url}", finance: "{signals.finance.url}", security: "{signals.security.url}" }
    onError: { next: not-approved, classes: [temporary, permanent] }
  - id: decide
    parallel:
      failFast: true
      branches:
        legal:
          - { id: legal, wait: { signal: legal, type: { approved: bool }, timeout: 3d } }
          - { id: legal-refuses, if: "!steps.legal.approved", fail: { code: refused, message: legal refused } }
        finance:
          - { id: finance, wait: { signal: finance, type: { approved: bool }, timeout: 3d } }
          - { id: finance-refuses, if: "!steps.finance.approved", fail: { code: refused, message: finance refused } }
        security:
          - { id: security, wait: { signal: security, type: { approved: bool }, timeout: 3d } }
          - { id: security-refuses, if: "!steps.security.approved", fail: { code: refused, message: security refused } }
    onError: not-approved
    next: end
  - { id: not-approved, set: { reason: "{error}" } }
output: { approved: "{has(steps.decide)}", reason: "{record.reason ?? null}" }
