#include <stdlib.h>
#include <string.h>

#include "failures.h"

// Each attempt is a fresh instance, so nothing needs freeing. What is returned must come from malloc.
bool exports_world_greet(world_string_t *name, world_greeting_t *greeting, world_failure_t *failure) {
  if (name->len == 0) return fail(failure, PERMANENT, "no-name", "the name is empty");

  const char hello[] = "Hello, ";
  size_t prefix = sizeof hello - 1;
  greeting->text.len = prefix + name->len + 1;
  greeting->text.ptr = malloc(greeting->text.len);
  memcpy(greeting->text.ptr, hello, prefix);
  memcpy(greeting->text.ptr + prefix, name->ptr, name->len);
  greeting->text.ptr[prefix + name->len] = '!';
  stepbox_host_context_log(&greeting->text);
  stepbox_host_context_idempotency_key(&greeting->id);
  return true;
}
