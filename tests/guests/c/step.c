#include <stdlib.h>
#include <string.h>

#include "failures.h"

static bool is(world_string_t *text, const char *word) {
  return text->len == strlen(word) && memcmp(text->ptr, word, text->len) == 0;
}

void exports_world_echo(world_sample_t *value, world_sample_t *same) { *same = *value; }

uint32_t exports_world_add_one(uint32_t n) { return n + 1; }

bool exports_world_act(world_string_t *what, world_string_t *said, world_failure_t *failure) {
  if (is(what, "temporary")) return fail(failure, TEMPORARY, "asked", "as asked");
  if (is(what, "defect")) return fail(failure, DEFECT, "asked", "as asked");
  if (is(what, "permanent")) return fail(failure, PERMANENT, "asked", "as asked");
  if (is(what, "throw")) crash("the sky fell");
  if (is(what, "busy")) return check_status(failure, 429, 2);
  if (is(what, "read")) {
    world_string_t key;
    world_option_list_u8_t value;
    world_string_set(&key, "greeting");
    if (!stepbox_host_kv_read_get(&key, &value, failure)) return false;
    *said = (world_string_t){value.val.ptr, value.val.len};
    return true;
  }
  for (void *volatile hoard = NULL; is(what, "spin") || is(what, "hog"); (void)hoard) {
    if (is(what, "hog")) hoard = malloc(1 << 20);
  }
  world_string_set(said, "a line for the log");
  stepbox_host_context_log(said);
  world_string_dup(said, "done");
  return true;
}
