//! Statements and their parameters, in a form that suits both databases and can cross threads.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::model::RunId;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

pub(crate) trait ToValue {
    fn to_value(&self) -> Value;
}

impl ToValue for i64 {
    fn to_value(&self) -> Value {
        Value::Integer(*self)
    }
}

impl ToValue for u32 {
    fn to_value(&self) -> Value {
        Value::Integer((*self).into())
    }
}

/// Saturates, so that `u64::MAX` can stand for "no end".
impl ToValue for u64 {
    fn to_value(&self) -> Value {
        Value::Integer(i64::try_from(*self).unwrap_or(i64::MAX))
    }
}

impl ToValue for bool {
    fn to_value(&self) -> Value {
        Value::Integer((*self).into())
    }
}

impl ToValue for RunId {
    fn to_value(&self) -> Value {
        Value::Integer(self.0)
    }
}

impl ToValue for Timestamp {
    fn to_value(&self) -> Value {
        Value::Integer(self.as_microsecond())
    }
}

impl ToValue for str {
    fn to_value(&self) -> Value {
        Value::Text(self.into())
    }
}

impl ToValue for String {
    fn to_value(&self) -> Value {
        Value::Text(self.clone())
    }
}

impl ToValue for [u8] {
    fn to_value(&self) -> Value {
        Value::Blob(self.into())
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

/// A statement with `?1`-style parameters.
#[derive(Clone)]
pub(crate) struct Query {
    pub sql: Cow<'static, str>,
    pub params: Vec<Value>,
}

impl Query {
    /// Adds a parameter, and returns its placeholder.
    pub(crate) fn bind(&mut self, param: impl ToValue) -> String {
        self.params.push(param.to_value());
        format!("?{}", self.params.len())
    }

    /// Another statement with the same parameters, such as one that has this one as a subquery.
    pub(crate) fn with_sql(&self, sql: String) -> Self {
        Self { sql: sql.into(), params: self.params.clone() }
    }
}

/// Makes a [`Query`] of its text and its parameters.
macro_rules! query {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::sql::value::Query {
            sql: $sql.into(),
            params: vec![$($crate::sql::value::ToValue::to_value(&$param)),*],
        }
    };
}
pub(crate) use query;
