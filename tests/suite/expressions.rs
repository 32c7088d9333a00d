//! The expression language, through the checker and the state machine.

use serde_json::{Value, json};
use stepbox_core::check::{Context, check};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::flow::expr::InPlace;
use stepbox_core::json::Json;
use stepbox_core::machine::{Env, Machine, Start, Storage};
use stepbox_core::policy::Policy;

#[derive(Debug)]
pub(crate) enum Outcome {
    Value(Json),
    Refused(Diagnostic),
    Failed(Failure),
}

/// Evaluates `expression` in a run that starts at 2030-03-30T23:30:00Z, the night before summer time in Berlin.
pub(crate) fn evaluate(expression: &str, input_type: &Value, input: &str) -> Outcome {
    let steps = json!([{ "id": "a", "set": { "v": format!("{{ {expression} }}") } }]);
    let text = json!({ "format": 2, "name": "f", "input": input_type, "steps": steps }).to_string();
    let mut checked = check(&text, &Context::default());
    let Some(flow) = checked.flow else { return Outcome::Refused(checked.diagnostics.remove(0)) };
    let now = "2030-03-30T23:30:00Z".parse().unwrap();
    let input = flow.admit(&input.parse().unwrap()).unwrap();
    let mut machine = Machine::start(flow.clone(), input, Start::default(), now);
    let policy = Policy::default();
    machine.advance(&Env { now, policy: &policy, public_url: "", storage: Storage::HasRoom, long_work: &InPlace });
    let run = machine.view(Vec::new());
    if let Some(failure) = run.error {
        return Outcome::Failed(failure);
    }
    let conformed = stepbox_core::value::conform(&run.record, &flow.result);
    assert!(conformed.is_ok(), "{expression} is typed as {}, but: {conformed:?}", flow.result);
    Outcome::Value(run.record["v"].clone())
}

fn outcome(expression: &str) -> Outcome {
    let ty = json!({
        "n": "u32", "page-size": "u8", "big": "u64", "x": "f64", "name": "string", "none": "option<u32>",
        "some": "option<u32>", "bytes": "list<u8>", "result": "result<u32, string>", "rows": [{ "n": "s32", "tag": "string" }],
        "j": "json",
    });
    let input = r#"{"n": 7, "page-size": 20, "big": 18446744073709551615, "x": 2, "name": " Zoë Ng ", "some": 4, "bytes": [0, 255],
        "result": {"err": "no"}, "rows": [{"n": 3, "tag": "c"}, {"n": -1, "tag": "a"}, {"n": 3, "tag": "b"}],
        "j": {"@odata.nextLink": "u", "null": null, "price": 1.005, "list": [1, "x"], "due": "2030-03-31T01:00:00+02:00",
              "huge": 123456789012345678901234567890}}"#;
    evaluate(expression, &ty, input)
}

/// Each line is an expression, ` => `, and what it is expected to give.
fn cases(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.lines().filter_map(|line| line.trim().rsplit_once(" => "))
}

fn assert_values(table: &str) {
    for (expression, expected) in cases(table) {
        match outcome(expression) {
            Outcome::Value(value) => assert_eq!(value.to_string(), expected, "{expression}"),
            other => panic!("{expression}: {other:?}"),
        }
    }
}

#[test]
fn integers_are_exact_and_mix_with_each_other_and_with_floats() {
    assert_values(
        r#"
        1 + 2 * 3 - 8 / 3 % 2 => 7
        input.page-size - input.n - 20u => -7
        input.big - 1 => 18446744073709551614
        -9223372036854775808 => -9223372036854775808
        [-7 / 2, -7 % 2, 7 / 2.0, input.x / 4, 0x10] => [-3,-1,3.5,0.5,16]
        [input.big > 18446744073709551614, 1 == 1.0, 9007199254740993 > 9007199254740992.0] => [true,true,true]
        json.decode("[12345678901234567.89, -0.99999999999999999, 0.050, 9007199254740993.0]").map(x, [int(x), floor(x), ceil(x), round(x)]).flatten() => [12345678901234567,12345678901234567,12345678901234568,12345678901234568,0,-1,0,-1,0,0,1,0,9007199254740993,9007199254740993,9007199254740993,9007199254740993]
        [round(2.5), round(-2.5), floor(-0.5), ceil(0.1), abs(-3), int(-1.9), int("42"), double("1e3")] => [3,-3,-1,1,3,-1,42,1000.0]
        [input.j.price.fixed(2), 9.995.fixed(2), (-0.004).fixed(2), 0.5.fixed(0), 1e21.fixed(0), 7.fixed(1)] => ["1.01","10.00","0.00","1","1000000000000000000000","7.0"]
        input.j.huge => 123456789012345678901234567890"#,
    );
}

#[test]
fn what_is_missing_can_be_tested_and_given_a_default() {
    assert_values(
        r#"
        [input.none ?? 1, input.some ?? 1, input.j.no.such[3] ?? 2, input.j.null ?? input.j.no ?? 3] => [1,4,2,3]
        input.none ?? 0 > 5 => false
        [has(input.none), has(input.some), has(input.j.null), has(input.j.no.such)] => [false,true,true,false]
        has(input.some) ? input.some + 1 : 0 => 5
        input.some != null && input.some > 3 => true
        input.some.some * 2 => 8
        [has(input.result.ok), input.result.case(), input.result.err, input.result.ok ?? 0] => [false,"err","no",0]
        [input.j["@odata.nextLink"], input.j.list[input.n - 6], input.rows.0.n, input.rows[1].tag] => ["u","x",3,"a"]
        input.rows.filter(r, r.n > 9)[0].tag ?? "none" => "none"
        [input.j.no > 1 || true, false && input.j.no > 1, input.j.list.exists(i, i > 5 || i == "x")] => [true,false,true]"#,
    );
}

#[test]
fn text_and_lists_have_their_functions() {
    assert_values(
        r#"
        [size(input.name), input.name.trim().upper(), input.name.upperAscii(), input.name.substring(1, 4)] => [8,"ZOË NG"," ZOë NG ","Zoë"]
        [input.name.contains("ë"), input.name.startsWith(" Z"), input.name.endsWith("g"), input.name.indexOf("N")] => [true,true,false,5]
        ["a,b,c".split(","), "a,b,c".split(",", 2), "aë".split("")] => [["a","b","c"],["a","b,c"],["a","ë"]]
        input.rows.map(r, r.tag).sort().join("-").replace("-", "+", 1) => "a+b-c"
        ["INV-12".matches(r'^INV-\d+$'), "٣".matches(r'\d'), "É".matches("(?i)é"), "ab".matches("a" + "b")] => [true,false,true,true]
        [input.rows.map(r, r.n).sum(), [].sum(), [1, 2.5].sum(), [3, 1, 2].min(), ["a", "b"].max()] => [5,0,3.5,1,"b"]
        input.rows.sortBy(r, -r.n).map(r, r.tag) => ["c","b","a"]
        [1, 1.0, "1", {"a": 1, "b": 2}, {"b": 2, "a": 1}].distinct() => [1,"1",{"a":1,"b":2}]
        [[1, 2, 3].chunk(2), [[1], [2, 3]].flatten(), [1, 2, 3].slice(1), [1, 2].reverse()] => [[[1,2],[3]],[1,2,3],[2,3],[2,1]]
        [input.rows.all(r, r.n < 4), input.rows.exists_one(r, r.n == 3), "tag" in input.rows[0], 2 in [1, 2.0]] => [true,false,true,true]
        input.rows.map(r, r.n > 0, {r.tag: {"n": r.n}}) => [{"c":{"n":3}},{"b":{"n":3}}]
        {"a": 1, "b": 2}.map(key, key) => ["a","b"]"#,
    );
}

#[test]
fn values_are_encoded_and_hashed() {
    assert_values(
        r#"
        [json.encode({"a": [1, "x"]}), json.decode('{"n": 1.10}').n, string(12), string([1])] => ["{\"a\":[1,\"x\"]}",1.10,"12","[1]"]
        [base64.encode("é"), string(base64.decode("w6k")), base64.encode(input.bytes), size(input.bytes + b"\xff")] => ["w6k=","é","AP8=",3]
        sha256("abc") => "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad""#,
    );
}

#[test]
fn times_have_zones_and_formats() {
    assert_values(
        r#"
        [run.startedAt + duration("1h 30m"), run.startedAt - timestamp("2030-03-30T00:00:00.5Z")] => ["2030-03-31T01:00:00Z","84599.5s"]
        [run.startedAt.format("%F %R", "Europe/Berlin"), run.startedAt.getDayOfWeek("-02:00"), run.startedAt.getMonth()] => ["2030-03-31 00:30",6,2]
        [run.startedAt.addDays(1, "Europe/Berlin"), run.startedAt.startOfDay("Europe/Berlin"), run.startedAt.addMonths(-1)] => ["2030-03-31T22:30:00Z","2030-03-30T23:00:00Z","2030-02-28T23:30:00Z"]
        [input.j.due < run.startedAt, int(timestamp(60)), timestamp("31.12.2030", "%d.%m.%Y", "Europe/Berlin")] => [true,60,"2030-12-30T23:00:00Z"]
        [[duration("10s"), duration("9s")].max(), (duration("1d") * -2).getHours()] => ["10s",-48]"#,
    );
}

#[test]
fn a_failure_quotes_the_part_and_the_value_at_fault() {
    let table = r#"
        1 + (input.big + 1) => `input.big + 1` fails: `18446744073709551615 + 1` is beyond the range of 64-bit integers
        input.j.huge + 1 => `123456789012345678901234567890` is beyond the range of 64-bit integers
        10 / (input.n - 7) => `10 / 0` divides by zero
        input.j.list.map(i, i * 2) => `i * 2` fails: expected a number, found the text `x`
        input.j.prise + 1 => `input.j.prise` has no value: a map has no `prise`; did you mean `price`?
        input.j.price-1 => to subtract, put spaces around `-`
        input.rows[input.n].tag => a list of 3 has no `7`
        int(input.name) => ` Zoë Ng ` is not an integer
        input.j.price ? 1 : 2 => expected `true` or `false`, found the number `1.005`
        input.rows.filter(r, false).map(r, r.n).max() => the list is empty"#;
    for (expression, words) in cases(table) {
        let Outcome::Failed(failure) = outcome(expression) else { panic!("{expression} does not fail") };
        assert!(failure.message.contains(words), "{expression}: {failure}");
        assert_eq!((&*failure.code, failure.class), ("expression", FailureClass::Permanent));
    }
}

#[test]
fn the_checker_refuses_what_cannot_work_and_points_at_it() {
    let table = r#"
        1 + (input.n + input.name) => type-mismatch at input.n + input.name
        input.none + 1 => type-mismatch at input.none + 1
        input.rows.map(r, r.tga) => type-mismatch at tga
        input.n-1 => type-mismatch at n-1
        input.rows.filter(r, r.n) => type-mismatch at r.n
        input.name == 1 => type-mismatch at input.name == 1
        input.result.case() == "okay" => type-mismatch at \"okay\"
        run.startedAt == input.j.due => type-mismatch at run.startedAt == input.j.due
        1 + input.name.lenght() => unknown-function at input.name.lenght()
        now() => unknown-function at now()
        1 + steps.b => unknown-step at steps.b
        size(steps.a) => type-mismatch at size(steps.a)
        [steps.a] => value-may-be-missing at steps.a
        input.name.matches("(") => invalid-value at \"(\"
        run.startedAt.getHours("Berlin") => invalid-value at \"Berlin\"
        duration("1 month") => invalid-value at duration(\"1 month\")
        input.n + input.none ?? 0 => invalid-expression at input.n + input.none
        input.n = 1 => invalid-expression at =
        input.n > 1 and true => invalid-expression at and
        30s => invalid-expression at 30s"#;
    for (expression, expected) in cases(table) {
        let Outcome::Refused(found) = outcome(expression) else { panic!("{expression} is accepted") };
        let (code, part) = expected.split_once(" at ").unwrap();
        assert_eq!(
            (&*found.code, found.span.clone().unwrap().len()),
            (code, part.trim_start_matches('\\').len()),
            "{expression}: {found}"
        );
    }
}

#[test]
fn work_and_memory_are_bounded_and_no_operator_passes_over_that() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let nested = (0..8).fold("true".to_owned(), |inner, _| format!("{ten}.all(i, {inner})"));
    let doubled = format!("['0123456789']{}", ".map(s, s + s)".repeat(40));
    let shared = format!("json.encode([1]{})", ".map(x, [x, x])".repeat(60));
    for (expression, words) in
        [(format!("{nested} || true"), "operations"), (doubled, "allows"), (shared, "operations")]
    {
        let Outcome::Failed(failure) = outcome(&expression) else { panic!("{expression} does not fail") };
        assert!(failure.message.contains(words), "{failure}");
        assert_eq!((&*failure.code, failure.class), ("expression", FailureClass::Defect));
    }
}

#[test]
fn an_expression_has_a_greatest_depth_and_length() {
    let deepest = format!("{}1{}", "[".repeat(99), "]".repeat(99));
    assert!(matches!(outcome(&deepest), Outcome::Value(_)));
    for expression in ["(".repeat(5000), "!".repeat(5000), ["1"; 5000].join("+"), format!("'{}'", "x".repeat(20_000))] {
        assert!(matches!(outcome(&expression), Outcome::Refused(found) if found.message.contains("at most")));
    }
}
