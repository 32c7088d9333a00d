// The JavaScript engine's native half: QuickJS, the exports of engine.wit, and the few functions that src/ cannot do itself.

#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <wasi/api.h>

#include "engine.h"
#include "quickjs.h"

// src/, bundled.
static const char runtime_source[] = {
#embed "runtime.js"
    , 0};
// The data of locales, which src/intl.ts reads as it needs them.
static const char assets[] = {
#embed "assets.bin"
};

// Frames of WebAssembly also take the host's stack of 2 MiB, which must not run out first.
#define STACK_BYTES (480 << 10)
// Collecting cycles writes to every object, and so would copy all pages of the snapshot. Most attempts end before this.
#define BYTES_BEFORE_COLLECTING (16 << 20)

static JSRuntime *runtime;
static JSContext *context;
// What src/main.ts has registered.
static JSValue hooks;
// The host is not there while the engine is built.
static bool has_host;
// Zero until the first use in each attempt.
static uint64_t random_state;

static JSValue text_to_js(const engine_string_t *text) {
  return JS_NewStringLen(context, (const char *)text->ptr, text->len);
}

static JSValue bytes_to_js(const engine_list_u8_t *bytes) { return JS_NewUint8ArrayCopy(context, bytes->ptr, bytes->len); }

// The next two give copies, which the bindings free.
static engine_string_t text_from_js(JSValueConst value) {
  size_t length = 0;
  const char *text = JS_ToCStringLen(context, &length, value);
  engine_string_t copy;
  engine_string_dup_n(&copy, text ? text : "", text ? length : 0);
  JS_FreeCString(context, text);
  return copy;
}

static engine_list_u8_t bytes_from_js(JSValueConst value) {
  size_t length = 0;
  const uint8_t *bytes = JS_GetUint8Array(context, &length, value);
  return (engine_list_u8_t){length ? memcpy(malloc(length), bytes, length) : NULL, length};
}

static JSValue pair(JSValue first, JSValue second) { return JS_NewArrayFrom(context, 2, (JSValue[]){first, second}); }

// Frees `arguments`.
static JSValue call_hook(const char *name, int count, JSValue *arguments) {
  JSValue hook = JS_GetPropertyStr(context, hooks, name);
  JSValue result = JS_Call(context, hook, JS_UNDEFINED, count, arguments);
  JS_FreeValue(context, hook);
  for (int i = 0; i < count; i++) JS_FreeValue(context, arguments[i]);
  return result;
}

#define NATIVE(name) static JSValue name(JSContext *, JSValueConst, int, [[maybe_unused]] JSValueConst *argv)

NATIVE(native_perform) {
  engine_string_t operation = text_from_js(argv[0]), arguments = text_from_js(argv[1]), failure;
  engine_list_u8_t bytes;
  bytes.ptr = JS_GetUint8Array(context, &bytes.len, argv[2]);
  if (JS_HasException(context)) return JS_EXCEPTION;
  engine_tuple2_string_list_u8_t answer;
  bool is_done = stepbox_engine_host_perform(&operation, &arguments, &bytes, &answer, &failure);
  engine_string_free(&operation);
  engine_string_free(&arguments);

  JSValue result = is_done ? pair(text_to_js(&answer.f0), bytes_to_js(&answer.f1)) : text_to_js(&failure);
  if (is_done) {
    engine_tuple2_string_list_u8_free(&answer);
  } else {
    engine_string_free(&failure);
  }
  return result;
}

// xorshift64*, as in QuickJS, whose own seed would be part of the snapshot.
NATIVE(native_random) {
  if (random_state == 0) random_state = (has_host ? stepbox_engine_host_random() : 0) | 1;
  random_state ^= random_state >> 12;
  random_state ^= random_state << 25;
  random_state ^= random_state >> 27;
  return JS_NewFloat64(context, (double)((random_state * 0x2545F4914F6CDD1D) >> 11) * 0x1p-53);
}

NATIVE(native_run_jobs) {
  JSContext *job_context;
  int outcome;
  while ((outcome = JS_ExecutePendingJob(runtime, &job_context)) > 0) {
  }
  return outcome < 0 ? JS_EXCEPTION : JS_UNDEFINED;
}

NATIVE(native_evaluate) {
  size_t length;
  const char *source = JS_ToCStringLen(context, &length, argv[0]);
  const char *file = JS_ToCString(context, argv[1]);
  JSValue result = JS_Eval(context, source, length, file, JS_EVAL_TYPE_GLOBAL);
  JS_FreeCString(context, source);
  JS_FreeCString(context, file);
  return result;
}

NATIVE(native_encode) {
  size_t length;
  const char *text = JS_ToCStringLen(context, &length, argv[0]);
  if (!text) return JS_EXCEPTION;
  JSValue bytes = JS_NewUint8ArrayCopy(context, (const uint8_t *)text, length);
  JS_FreeCString(context, text);
  return bytes;
}

NATIVE(native_decode) {
  size_t length;
  const uint8_t *bytes = JS_GetUint8Array(context, &length, argv[0]);
  return JS_HasException(context) ? JS_EXCEPTION : JS_NewStringLen(context, (const char *)bytes, length);
}

NATIVE(native_asset) {
  uint32_t offset, length;
  JS_ToUint32(context, &offset, argv[0]);
  JS_ToUint32(context, &length, argv[1]);
  return JS_NewStringLen(context, assets + offset, length);
}

NATIVE(native_register) {
  hooks = JS_DupValue(context, argv[0]);
  return JS_UNDEFINED;
}

static const JSCFunctionListEntry natives[] = {
    JS_CFUNC_DEF("perform", 3, native_perform), JS_CFUNC_DEF("random", 0, native_random),
    JS_CFUNC_DEF("runJobs", 0, native_run_jobs), JS_CFUNC_DEF("evaluate", 2, native_evaluate),
    JS_CFUNC_DEF("encode", 1, native_encode),   JS_CFUNC_DEF("decode", 1, native_decode),
    JS_CFUNC_DEF("asset", 2, native_asset),     JS_CFUNC_DEF("register", 1, native_register),
};

static char *resolve_module(JSContext *, const char *importer, const char *specifier, void *) {
  JSValue name = call_hook("resolve", 2, (JSValue[]){JS_NewString(context, importer), JS_NewString(context, specifier)});
  if (JS_IsException(name)) return NULL;
  const char *text = JS_ToCString(context, name);
  char *copy = js_strdup(context, text);
  JS_FreeCString(context, text);
  JS_FreeValue(context, name);
  return copy;
}

// The hook gives a module's source, and the value of its `import.meta.provided`.
static JSModuleDef *load_module(JSContext *, const char *name, void *) {
  JSValue found = call_hook("read", 1, (JSValue[]){JS_NewString(context, name)});
  if (JS_IsException(found)) return NULL;
  JSValue source = JS_GetPropertyUint32(context, found, 0);
  size_t length;
  const char *text = JS_ToCStringLen(context, &length, source);
  JSValue compiled = JS_Eval(context, text, length, name, JS_EVAL_TYPE_MODULE | JS_EVAL_FLAG_COMPILE_ONLY);
  JS_FreeCString(context, text);
  JS_FreeValue(context, source);

  JSModuleDef *module = JS_IsException(compiled) ? NULL : JS_VALUE_GET_PTR(compiled);
  if (module) {
    JSValue meta = JS_GetImportMeta(context, module);
    JS_SetPropertyStr(context, meta, "provided", JS_GetPropertyUint32(context, found, 1));
    JS_FreeValue(context, meta);
  }
  JS_FreeValue(context, compiled);
  JS_FreeValue(context, found);
  return module;
}

static void track_rejection(JSContext *, JSValueConst promise, JSValueConst reason, bool is_handled, void *) {
  JSValue arguments[] = {JS_DupValue(context, promise), JS_DupValue(context, reason), JS_NewBool(context, is_handled)};
  JS_FreeValue(context, call_hook("trackRejection", 3, arguments));
}

static void put_off_collecting(void) {
  JSMemoryUsage usage;
  JS_ComputeMemoryUsage(runtime, &usage);
  JS_SetGCThreshold(runtime, usage.malloc_size + BYTES_BEFORE_COLLECTING);
}

// Each hook that serves an export returns its result, or throws the text of its error.
static bool finish(JSValue result, engine_string_t *value, engine_string_t *error) {
  bool has_failed = JS_IsException(result);
  if (has_failed) result = JS_GetException(context);
  *(has_failed ? error : value) = text_from_js(result);
  JS_FreeValue(context, result);
  return !has_failed;
}

bool exports_engine_compile(engine_string_t *entry, engine_list_tuple2_string_list_u8_t *files,
                            engine_tuple2_string_list_u8_t *compiled, engine_string_t *error) {
  JSValue entries = JS_NewArray(context);
  for (size_t i = 0; i < files->len; i++) {
    JS_SetPropertyUint32(context, entries, i, pair(text_to_js(&files->ptr[i].f0), bytes_to_js(&files->ptr[i].f1)));
  }
  JSValue result = call_hook("compile", 2, (JSValue[]){text_to_js(entry), entries});
  if (JS_IsException(result)) return finish(result, NULL, error);
  compiled->f1 = bytes_from_js(JS_GetPropertyUint32(context, result, 1));
  return finish(JS_GetPropertyUint32(context, result, 0), &compiled->f0, error);
}

bool exports_engine_load(engine_list_u8_t *program, engine_string_t *functions, engine_string_t *error) {
  JSValue text = JS_NewStringLen(context, (const char *)program->ptr, program->len);
  // Zeros equal the engine's own memory, and so take no room in the script's snapshot.
  for (volatile uint8_t *byte = program->ptr; byte < program->ptr + program->len; byte++) *byte = 0;
  engine_list_u8_free(program);
  bool is_loaded = finish(call_hook("load", 1, &text), functions, error);
  random_state = 0;
  put_off_collecting();
  return is_loaded;
}

bool exports_engine_call(engine_string_t *function, engine_string_t *arguments, engine_string_t *output,
                         engine_string_t *failure) {
  JSValue given[] = {text_to_js(function), text_to_js(arguments)};
  engine_string_free(arguments);
  return finish(call_hook("call", 2, given), output, failure);
}

static void *allocate_small(size_t size) { return js_malloc_rt(runtime, size); }

// Takes blocks of `size` for good, until they come one after another and so are new.
static void fill_gaps(void *(*allocate)(size_t), size_t size, size_t bytes_in_a_row) {
  uintptr_t first = 0, last = 0;
  while (last - first < bytes_in_a_row) {
    uintptr_t block = (uintptr_t)allocate(size);
    if (block < last || block > last + 2 * size + 16) first = block;
    last = block;
  }
}

// Both QuickJS and the C library use freed blocks first, and those lie all over the heap. Each page that an attempt
// writes must be copied back, so without them it costs less.
static void fill_all_gaps(void) {
  enum { LARGEST_IN_ARENAS = 504, MOST_OF_AN_ARENA = 2900, LARGEST = 16 << 10, MOST_OF_A_PAGE = 47 << 10 };
  for (size_t size = 8; size <= LARGEST_IN_ARENAS; size += 8) fill_gaps(allocate_small, size, MOST_OF_AN_ARENA);
  for (size_t size = 64; size <= LARGEST; size *= 2) fill_gaps(malloc, size * 5 / 8, MOST_OF_A_PAGE);
}

// Growing the memory takes a system call that stalls the host's other threads, and so does shrinking it after the attempt.
// The allocator keeps freed blocks by size, so this leaves enough of each for a small script.
static void reserve_memory(void) {
  enum { BYTES_OF_EACH_SIZE = 256 << 10, SMALLEST = 64, LARGEST = 128 << 10 };
  for (size_t size = SMALLEST; size <= LARGEST; size *= 2) {
    void *volatile blocks[BYTES_OF_EACH_SIZE / SMALLEST];
    // Each block also holds the allocator's own header.
    for (size_t i = 0; i < BYTES_OF_EACH_SIZE / size; i++) blocks[i] = malloc(size * 3 / 4);
    for (size_t i = BYTES_OF_EACH_SIZE / size; i > 0; i--) free(blocks[i - 1]);
  }
}

// Wizer calls this when the engine is built, and keeps the memory that it leaves.
[[clang::export_name("wizer-initialize")]] void initialize(void) {
  runtime = JS_NewRuntime();
  JS_SetMaxStackSize(runtime, STACK_BYTES);
  context = JS_NewContext(runtime);
  JSValue native = JS_NewObject(context);
  JS_SetPropertyFunctionList(context, native, natives, sizeof natives / sizeof *natives);
  JSValue global = JS_GetGlobalObject(context);
  JS_SetPropertyStr(context, global, "native", native);
  JSValue result = JS_Eval(context, runtime_source, sizeof runtime_source - 1, "stepbox", JS_EVAL_TYPE_GLOBAL);
  if (JS_IsException(result)) abort();

  JS_SetModuleLoaderFunc(runtime, resolve_module, load_module, NULL);
  JS_SetHostPromiseRejectionTracker(runtime, track_rejection, NULL);
  JS_RunGC(runtime);
  fill_all_gaps();
  reserve_memory();
  put_off_collecting();
  random_state = 0;
  has_host = true;
}

// All that QuickJS asks of a system.

int clock_gettime(clockid_t, struct timespec *time) {
  uint64_t now = has_host ? stepbox_engine_host_now() : 0;
  *time = (struct timespec){now / 1000000000, now % 1000000000};
  return 0;
}

// `build` gives QuickJS this in place of `gettimeofday`.
int host_time_of_day(struct timeval *time, void *) {
  struct timespec exact;
  clock_gettime(CLOCK_REALTIME, &exact);
  *time = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
  return 0;
}

// QuickJS links the C library's streams without using them, and asks for one seed while the engine is built.
#define WASI(name, ...) int32_t __imported_wasi_snapshot_preview1_##name(__VA_ARGS__)
int close(int) { return -1; }
WASI(fd_fdstat_get, int32_t, int32_t) { return __WASI_ERRNO_BADF; }
WASI(fd_seek, int32_t, int64_t, int32_t, int32_t) { return __WASI_ERRNO_BADF; }
WASI(fd_write, int32_t, int32_t, int32_t, int32_t) { return __WASI_ERRNO_BADF; }
WASI(random_get, int32_t buffer, int32_t length) {
  for (int32_t i = 0; i < length; i++) ((uint8_t *)buffer)[i] = has_host ? stepbox_engine_host_random() : 37 * i + 1;
  return __WASI_ERRNO_SUCCESS;
}
