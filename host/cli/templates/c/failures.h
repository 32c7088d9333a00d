// Ways to fail. A function that returns a `result` fills in its failure and returns false.
#pragma once

#include "world.h"

// May pass by itself, so it is retried.
#define TEMPORARY STEPBOX_HOST_TYPES_FAILURE_KIND_TEMPORARY
// Someone must fix the code or its configuration. The run parks.
#define DEFECT STEPBOX_HOST_TYPES_FAILURE_KIND_DEFECT
// This input can never succeed, so it is not retried.
#define PERMANENT STEPBOX_HOST_TYPES_FAILURE_KIND_PERMANENT

static inline bool fail(world_failure_t *failure, uint8_t kind, const char *code, const char *message) {
  *failure = (world_failure_t){.kind = kind};
  world_string_dup(&failure->code, code);
  world_string_dup(&failure->message, message);
  return false;
}

// False for a status of 400 or above: temporarily for 408, 409, 425, 429 and 5xx. Pass 0 without a `Retry-After`.
//
// The host gives each write an `Idempotency-Key`, and a server answers 409 while an earlier request with that key is
// still under way. Where 409 is your API's last word, test for it before you call this.
static inline bool check_status(world_failure_t *failure, uint16_t status, uint32_t retry_after_seconds) {
  if (status < 400) return true;
  char code[] = "http-000";
  code[5] += status / 100 % 10;
  code[6] += status / 10 % 10;
  code[7] += status % 10;
  bool is_temporary = status == 408 || status == 409 || status == 425 || status == 429 || status >= 500;
  fail(failure, is_temporary ? TEMPORARY : PERMANENT, code, "the server refused the request");
  failure->retry_after_ms.is_some = retry_after_seconds > 0;
  failure->retry_after_ms.val = retry_after_seconds > UINT32_MAX / 1000 ? UINT32_MAX : retry_after_seconds * 1000;
  return false;
}

// Ends the attempt as a defect, with `message` in its error.
static inline _Noreturn void crash(const char *message) {
  world_string_t text;
  world_string_set(&text, message);
  stepbox_host_context_log(&text);
  __builtin_trap();
}
