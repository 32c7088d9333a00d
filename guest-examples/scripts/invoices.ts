// Checks an invoice with zod, and works out its due date with date-fns. It imports no effect, so it is pure.

import { addBusinessDays, formatISO, parseISO } from "date-fns";
import { permanent } from "stepbox";
import { z } from "zod";

const Invoice = z.object({ customer: z.string(), cents: z.int().positive(), issued: z.iso.date() });

interface Terms {
  customer: string;
  amount: string;
  due: string;
}

export function terms(invoice: unknown, businessDays = 10): Terms {
  const parsed = Invoice.safeParse(invoice);
  if (!parsed.success) throw permanent("bad-invoice", z.prettifyError(parsed.error));
  const { customer, cents, issued } = parsed.data;
  return {
    customer,
    amount: (cents / 100).toLocaleString("en-US", { style: "currency", currency: "EUR" }),
    due: formatISO(addBusinessDays(parseISO(issued), businessDays), { representation: "date" }),
  };
}
