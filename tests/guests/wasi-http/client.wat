;; Uses `wasi:http` in ways that JavaScript's `fetch` cannot. world.wit describes its exports.
(module
  (import "wasi:http/types@0.2.0" "[constructor]fields" (func $new_fields (result i32)))
  (import "wasi:http/types@0.2.0" "[constructor]outgoing-request" (func $new_request (param i32) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]outgoing-request.set-method" (func $set_method (param i32 i32 i32 i32) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]outgoing-request.set-scheme" (func $set_scheme (param i32 i32 i32 i32 i32) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]outgoing-request.set-authority" (func $set_authority (param i32 i32 i32 i32) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]outgoing-request.set-path-with-query" (func $set_path (param i32 i32 i32 i32) (result i32)))
  (import "wasi:http/types@0.2.0" "[constructor]request-options" (func $new_options (result i32)))
  (import "wasi:http/types@0.2.0" "[method]request-options.set-connect-timeout" (func $set_connect (param i32 i32 i64) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]request-options.set-first-byte-timeout" (func $set_first_byte (param i32 i32 i64) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]request-options.set-between-bytes-timeout" (func $set_between_bytes (param i32 i32 i64) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]future-incoming-response.subscribe" (func $subscribe (param i32) (result i32)))
  (import "wasi:http/types@0.2.0" "[method]future-incoming-response.get" (func $get (param i32 i32)))
  (import "wasi:http/outgoing-handler@0.2.0" "handle" (func $handle (param i32 i32 i32 i32)))
  (import "wasi:io/poll@0.2.0" "[method]pollable.block" (func $block (param i32)))

  ;; The host writes results at address 0.
  (memory (export "memory") 1)
  (data (i32.const 100) "/abandoned")
  (data (i32.const 120) "/awaited")
  (global $heap (mut i32) (i32.const 1024))

  (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
    (global.get $heap)
    (global.set $heap (i32.add (global.get $heap) (local.get $size))))

  ;; An `option<duration>`, which is none for 0.
  (func $timeout (param $ms i32) (result i32 i64)
    (i32.ne (local.get $ms) (i32.const 0))
    (i64.mul (i64.extend_i32_u (local.get $ms)) (i64.const 1000000)))

  ;; Returns the future of the response.
  (func $start (param $https i32) (param $authority i32) (param $authority_len i32) (param $path i32) (param $path_len i32)
    (param $options i32) (result i32)
    (local $request i32)
    (local.set $request (call $new_request (call $new_fields)))
    (drop (call $set_method (local.get $request) (i32.const 2 (; post ;)) (i32.const 0) (i32.const 0)))
    (drop (call $set_scheme (local.get $request) (i32.const 1) (local.get $https) (i32.const 0) (i32.const 0)))
    (drop (call $set_authority (local.get $request) (i32.const 1) (local.get $authority) (local.get $authority_len)))
    (drop (call $set_path (local.get $request) (i32.const 1) (local.get $path) (local.get $path_len)))
    (call $handle (local.get $request) (i32.const 1) (local.get $options) (i32.const 0))
    (i32.load (i32.const 8)))

  (func $await (param $future i32) (result i32)
    (call $block (call $subscribe (local.get $future)))
    (call $get (local.get $future) (i32.const 0))
    (if (result i32) (i32.load8_u (i32.const 16))
      (then (i32.load8_u (i32.const 24)))
      (else (i32.const 1000))))

  (func (export "post") (param $https i32) (param $authority i32) (param $authority_len i32) (param $path i32) (param $path_len i32)
    (param $connect i32) (param $first_byte i32) (param $between_bytes i32) (result i32)
    (local $options i32)
    (local.set $options (call $new_options))
    (drop (call $set_connect (local.get $options) (call $timeout (local.get $connect))))
    (drop (call $set_first_byte (local.get $options) (call $timeout (local.get $first_byte))))
    (drop (call $set_between_bytes (local.get $options) (call $timeout (local.get $between_bytes))))
    (call $await
      (call $start (local.get $https) (local.get $authority) (local.get $authority_len) (local.get $path) (local.get $path_len)
        (local.get $options))))

  (func (export "abandon") (param $authority i32) (param $authority_len i32) (result i32)
    (drop
      (call $start (i32.const 0) (local.get $authority) (local.get $authority_len) (i32.const 100) (i32.const 10) (call $new_options)))
    (call $await
      (call $start (i32.const 0) (local.get $authority) (local.get $authority_len) (i32.const 120) (i32.const 8) (call $new_options)))))
