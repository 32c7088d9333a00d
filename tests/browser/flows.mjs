// Flows that several files use. The guests `keys` and `outside` perform the operations that they are given.

/** A write that is cut short, and so is in doubt. */
const CUT_SHORT = `{ ops: [[post, "{vars.api}/pay", ""], [trap]] }`;

export const APPROVAL = `
  input: { customer: string }
  labels: { customer: "{input.customer}" }
  steps:
    - { id: lead, wait: { signal: approval, type: { approved: bool, note: option<string> }, prompt: "Refund {input.customer}?" } }
    - { id: director, wait: { signal: countersign, type: bool } }
    - { id: done, set: { approved: "{steps.lead.approved}" } }`;

/** It parks once, and completes when it is resumed. */
export const STUMBLES = `
  components: { keys: keys.wasm }
  steps:
    - { id: stumble, uses: keys.run, with: { ops: [[before, 2, [trap]]] } }`;

export const FAILS = `
  steps:
    - { id: refuse, fail: { code: declined, message: The card was declined } }`;

export const TWO_PAYMENTS = `
  components: { outside: outside.wasm }
  steps:
    - { id: deposit, uses: outside.run, with: ${CUT_SHORT} }
    - { id: balance, uses: outside.run, with: ${CUT_SHORT} }`;

/** A cancel parks it, with its refund in doubt. */
export const REFUND_IN_DOUBT = `
  components: { outside: outside.wasm }
  steps:
    - id: charge
      uses: outside.run
      with: { ops: [[post, "{vars.api}/charge", ""]] }
      compensate: { uses: outside.run, with: ${CUT_SHORT.replace("/pay", "/refund")} }
    - { id: ship, wait: { signal: shipped } }`;

/** It fails after a compensation has run, and so cannot be resumed. */
export const UNWINDS = `
  components: { keys: keys.wasm }
  steps:
    - { id: reserve, uses: keys.run, with: { ops: [[add, stock, -1]] }, compensate: { uses: keys.run, with: { ops: [[add, stock, 1]] } } }
    - { id: refuse, fail: { code: sold-out, message: Nothing is left } }`;

export const NESTED_INPUT = `
  input:
    note: string
    ratio: f64
    extra: json
    address: { street: string, floor: option<u8> }
    lines: [{ sku: string, quantity: u64 }]
    gift: option<bool>
  steps:
    - { id: keep, set: { note: "{input.note}" } }`;
