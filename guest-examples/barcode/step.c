#include <stdlib.h>

#include "failures.h"

enum { DIGITS = 12 };

bool exports_world_ean13(world_string_t *article, world_string_t *code, world_failure_t *failure) {
  if (article->len != DIGITS) return fail(failure, PERMANENT, "bad-article", "an article number has twelve digits");
  *code = (world_string_t){.ptr = malloc(DIGITS + 1), .len = DIGITS + 1};
  int sum = 0;
  for (int at = 0; at < DIGITS; at++) {
    uint8_t digit = code->ptr[at] = article->ptr[at];
    if (digit < '0' || digit > '9') return fail(failure, PERMANENT, "bad-article", "an article number has only digits");
    sum += (digit - '0') * (at % 2 ? 3 : 1);
  }
  code->ptr[DIGITS] = '0' + (10 - sum % 10) % 10;
  return true;
}
