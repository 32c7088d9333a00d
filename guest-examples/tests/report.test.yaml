flow: ../flows/report.yaml
policy: ../../policies/development.toml
defaults:
  files: { data/sales.csv: { file: ../data/sales.csv } }
  http: [{ url: /chat }]
tests:
  - name: the best seller is posted
    expect: { status: completed, requests: [{ body: { title: "Best seller: tea" } }] }
