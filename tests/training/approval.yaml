format: 2
name: approval
steps:
  - { id: approval, wait: { signal: approval, type: { approved: bool }, timeout: 1d } }
  - { id: done, set: { approved: "{steps.approval.approved}" } }
