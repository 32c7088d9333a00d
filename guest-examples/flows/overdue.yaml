# Pages through an API, keeps the late invoices, and tells a chat of them.
format: 2
name: overdue
input: { customer: string, page-size: u32 = 100 }
steps:
  - { id: begin, set: { late: [], cursor: null } }
  - id: page
    http:
      url: "{vars.api}/customers/{input.customer}/invoices"
      query: { limit: "{input.page-size}", cursor: "{record.cursor}" }
    retry: { count: 3 }
  - id: keep
    set:
      late: "{record.late + steps.page.body.items.filter(i, i.days > 30)}"
      cursor: "{steps.page.body.next ?? null}"
  - { id: more, choose: [{ when: record.cursor != null, next: page }], else: tell }
  - id: tell
    if: size(record.late) > 0
    http: { method: POST, url: "{vars.chat}", json: { text: "{size(record.late)} invoices are late" } }
output: { owed: "{record.late.map(i, i.cents).sum()}" }
