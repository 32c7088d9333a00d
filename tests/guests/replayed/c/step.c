#include <stdlib.h>
#include <string.h>

#include "failures.h"

static bool is(world_string_t *text, const char *word) {
  return text->len == strlen(word) && memcmp(text->ptr, word, text->len) == 0;
}

static void log_bytes(const void *bytes, size_t length) {
  world_string_t line = {malloc(2 * length + 1), 2 * length};
  for (size_t i = 0; i < line.len; i++) line.ptr[i] = "0123456789abcdef"[((const uint8_t *)bytes)[i / 2] >> (i % 2 ? 0 : 4) & 15];
  stepbox_host_context_log(&line);
}

static bool perform(world_string_t *op, world_string_t *api, world_failure_t *failure) {
  world_string_t name;
  world_string_set(&name, is(op, "read") ? "data/file" : "count");
  world_list_u8_t bytes = {NULL, 0};
  if (is(op, "get")) {
    world_option_list_u8_t value;
    if (!stepbox_host_kv_read_get(&name, &value, failure)) return false;
    if (value.is_some) bytes = value.val;
  } else if (is(op, "add")) {
    int64_t sum;
    if (!stepbox_host_kv_write_add(&name, 1, &sum, failure)) return false;
    log_bytes(&sum, sizeof sum);
  } else if (is(op, "fetch")) {
    stepbox_host_http_read_headers_t headers = {NULL, 0};
    stepbox_host_http_read_response_t response;
    if (!stepbox_host_http_read_get(api, &headers, &response, failure)) return false;
    bytes = response.body;
  } else if (is(op, "read")) {
    if (!stepbox_host_files_read_read(&name, &bytes, failure)) return false;
  } else if (is(op, "clock")) {
    wasi_clocks_wall_clock_datetime_t now;
    wasi_clocks_wall_clock_now(&now);
    log_bytes(&now.nanoseconds, sizeof now.nanoseconds);
  } else if (is(op, "random")) {
    wasi_random_random_get_random_bytes(8, &bytes);
  } else if (is(op, "key")) {
    stepbox_host_context_idempotency_key(&name);
    stepbox_host_context_log(&name);
  } else if (is(op, "sleep")) {
    wasi_io_poll_method_pollable_block(wasi_io_poll_borrow_pollable(wasi_clocks_monotonic_clock_subscribe_duration(2000000)));
  } else if (is(op, "fail")) {
    return fail(failure, PERMANENT, "asked", "as asked");
  } else if (is(op, "crash")) {
    crash("the sky fell");
  }
  for (volatile bool spins = is(op, "spin"); spins;) {
  }
  log_bytes(bytes.ptr, bytes.len);
  return true;
}

bool exports_world_run(world_list_string_t *ops, world_string_t *api, uint32_t *count, world_failure_t *failure) {
  for (*count = 0; *count < ops->len; ++*count) {
    if (!perform(&ops->ptr[*count], api, failure)) return false;
  }
  return true;
}
