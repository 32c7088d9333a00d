flow: ../import/import.yaml
policy: ../../policies/development.toml
defaults:
  input: { url: "http://127.0.0.1:8080/customers.csv", notify: sales@example.com }
  http:
    - { url: /customers.csv, body: "id,name,email,balance\n1,Ada,ada@example.com,1.50\n2,Bob,nowhere,0\n" }
    - { method: PUT, url: /customers }
tests:
  - name: a bad row is mailed back
    expect:
      output: { imported: 1, rejected: 1 }
      that: mail[0].attachments[0].text.contains('has no @')
