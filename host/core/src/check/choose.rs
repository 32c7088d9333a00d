//! Checks a `choose`: its rules, and that they leave no value without a way to go.

use std::collections::BTreeMap;

use super::Checker;
use super::expr::{Typed, ValueSite};
use crate::diagnostic::Code;
use crate::document::{Fields, Node};
use crate::flow::expr::Expr;
use crate::flow::{Kind, Rule, Test};
use crate::json::Json;
use crate::text::{list, quote, suggest};
use crate::types::Type;
use crate::value;

const MAX_RULES: usize = 256;
const TESTS: [&str; 4] = ["equals", "above", "below", "case"];

/// A rule, and the type of the value that it tests.
struct TypedRule {
    rule: Rule,
    ty: Type,
}

impl Checker<'_> {
    pub(super) fn choose(&mut self, body: &Node, step: Fields<'_>, site: &ValueSite) -> Option<Kind> {
        let nodes = self.problems.list(Some(body));
        if nodes.len() > MAX_RULES {
            let message = format!("a `choose` has at most {MAX_RULES} rules");
            return self.problems.invalid(step.span("choose"), message, "go on to another with `else`");
        }
        let rules: Vec<_> = nodes.iter().filter_map(|node| self.rule(node, site)).collect();
        let otherwise = match step.get("else") {
            Some(node) => Some(self.target(node, site.step())?),
            None => None,
        };
        if rules.len() < nodes.len() {
            return None;
        }
        if otherwise.is_none()
            && let Err(help) = check_coverage(&rules)
        {
            let message = "this `choose` has no `else` and does not cover every value";
            self.problems.add(Code::InvalidValue, step.span("choose"), message, help);
        }
        Some(Kind::Choose { rules: rules.into_iter().map(|typed| typed.rule).collect(), otherwise })
    }

    fn rule(&mut self, node: &Node, site: &ValueSite) -> Option<TypedRule> {
        let fields = self.fields_by_format(node, &[&["value", "next"], &TESTS[..]].concat(), &["when"])?;
        if let Some(value) = self.condition(fields, "when", site) {
            self.report_idle_keys(fields, &[&["value"], &TESTS[..]].concat(), "beside `when`", "remove one of the two");
            let next = self.problems.required(fields, "next")?;
            let rule = Rule { value, test: Test::Holds, next: self.target(next, site.step())? };
            return Some(TypedRule { rule, ty: Type::Json });
        }
        let tests: Vec<_> = TESTS.iter().filter_map(|key| Some((*key, fields.get(key)?))).collect();
        let [(key, operand)] = tests[..] else {
            let help = format!("give `when`, or `value` with exactly one of {}", list(TESTS));
            return self.problems.invalid(fields.span("value"), "a rule needs one test", help);
        };
        let value_node = self.problems.required(fields, "value")?;
        let Typed { expr: mut value, ty } = self.typed_expr(value_node, &Type::Json, site);
        let compares_order = matches!(key, "above" | "below");
        if let Expr::Placeholder(placeholder) = &mut value {
            // Asking whether something is there must not fail when it is not.
            let asks_for_presence = placeholder.term.root().is_some() && (key == "case" || operand.is_null());
            let may_be_no_number = compares_order && ty == Type::Json;
            placeholder.optional = asks_for_presence;
            placeholder.can_fail = !asks_for_presence && (placeholder.can_fail || may_be_no_number);
        }
        if compares_order && !ty.fits(&Type::F64) {
            let message = format!("`{key}` compares numbers, not {}", ty.quoted());
            self.problems.add(Code::TypeMismatch, value_node.span, message, "use `equals` or `case`");
        }
        let test = match key {
            "equals" => Test::Equals(self.operand_of_equals(operand, &ty, site)),
            "above" => Test::Above(rounded_like(&ty, self.expr(operand, &Type::F64, site))),
            "below" => Test::Below(rounded_like(&ty, self.expr(operand, &Type::F64, site))),
            _ => self.case(operand, &ty)?,
        };
        let next = self.problems.required(fields, "next")?;
        Some(TypedRule { rule: Rule { value, test, next: self.target(next, site.step())? }, ty })
    }

    fn operand_of_equals(&mut self, operand: &Node, tested: &Type, site: &ValueSite) -> Expr {
        // An integer may be compared with a placeholder for any number, but a literal must be in its range.
        let is_placeholder = operand.as_str().is_some_and(|text| text.starts_with('{'));
        let wanted = if is_placeholder && tested.is_integer() { &Type::F64 } else { tested };
        rounded_like(tested, self.expr(operand, wanted, site))
    }

    fn case(&mut self, node: &Node, ty: &Type) -> Option<Test> {
        let name = self.problems.text(node)?;
        if matches!(ty, Type::Json | Type::Option(_)) && matches!(name, "some" | "none") {
            return Some(Test::Present(name == "some"));
        }
        let cases = ty.cases();
        if *ty == Type::Json || cases.as_ref().is_some_and(|cases| cases.contains(&name)) {
            return Some(Test::Case(name.into()));
        }
        let help = match cases {
            Some(cases) => suggest(name, cases),
            None => "`case` tests an enum, a variant or an option; use `equals`".into(),
        };
        self.problems.add(Code::TypeMismatch, node.span, format!("{} has no case {}", ty.quoted(), quote(name)), help);
        None
    }
}

/// A literal that is compared with a float is a float itself, so that digits past a float's make no difference.
fn rounded_like(tested: &Type, operand: Expr) -> Expr {
    match (tested.without_option(), &operand) {
        (Type::F32 | Type::F64, Expr::Constant(Json::Number(number))) => {
            Expr::Constant(value::from_f64(number.to_f64()))
        }
        _ => operand,
    }
}

/// Passes if some placeholder has a rule for each of its cases. If none has, gives help on what is left out.
fn check_coverage(rules: &[TypedRule]) -> Result<(), String> {
    let mut by_placeholder = BTreeMap::<&str, (&Type, Vec<String>)>::new();
    for TypedRule { rule, ty } in rules {
        if let Expr::Placeholder(placeholder) = &rule.value {
            let (_, tested) = by_placeholder.entry(&placeholder.text).or_insert((ty, Vec::new()));
            tested.extend(tested_case(&rule.test, ty));
        }
    }
    let mut help = "add `else: STEP`".to_owned();
    for (ty, tested) in by_placeholder.into_values() {
        let cases = match ty {
            Type::Bool => Some(vec!["true", "false"]),
            Type::Json if !tested.is_empty() => Some(vec!["some", "none"]),
            ty => ty.cases(),
        };
        let Some(mut missing) = cases else { continue };
        missing.retain(|case| !tested.iter().any(|tested| tested == case));
        if missing.is_empty() {
            return Ok(());
        }
        help = format!("add `else: STEP`, or a rule for {}", list(missing));
    }
    Err(help)
}

/// The case of `ty` that `test` covers wholly, if there is one.
fn tested_case(test: &Test, ty: &Type) -> Option<String> {
    match test {
        Test::Case(case) => Some(case.clone()),
        Test::Present(true) => Some("some".into()),
        Test::Present(false) => Some("none".into()),
        Test::Equals(Expr::Constant(value)) if matches!(ty, Type::Bool | Type::Enum(_)) => Some(value::print(value)),
        _ => None,
    }
}
