//! A small tree for the replies of control operations. Records never pass through it.

#[derive(Debug)]
pub(crate) enum Value {
    /// As a member, it is left out.
    Absent,
    Bool(bool),
    Number(u64),
    /// Milliseconds since 1970.
    Time(u64),
    /// The same, written in whole seconds as CloudWatch's protocols have it.
    Second(u64),
    Float(f64),
    /// A map, whose names are the caller's.
    Numbers(Vec<(String, f64)>),
    Text(String),
    List(Vec<Value>),
    Object(Vec<(&'static str, Value)>),
}

macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::wire::Value::Object(vec![$(($name, $value.into())),*])
    };
}
pub(crate) use object;

impl Value {
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// Adds the members of one object to another.
    #[must_use]
    pub fn with(mut self, more: Self) -> Self {
        if let (Self::Object(members), Self::Object(more)) = (&mut self, more) {
            members.extend(more);
        }
        self
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Number(number as u64)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
