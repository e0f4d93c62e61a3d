//! Why a command failed, and what to try next.

/// One line that says what is wrong, and one that says what to do.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: Some(hint.into()) }
    }

    /// `wanted` is none of `known`.
    pub fn unknown(message: String, wanted: &str, known: &[String]) -> Self {
        let nearest = known.iter().min_by_key(|name| strsim::damerau_levenshtein(name, wanted));
        match nearest.filter(|name| strsim::damerau_levenshtein(name, wanted) <= 2 && known.len() > 5) {
            Some(name) => Self::new(message, format!("did you mean {name}?")),
            None if known.len() > 10 => {
                Self::new(message, format!("there are {}, such as {}", known.len(), known[..3].join(", ")))
            }
            None => Self::new(message, format!("choose from: {}", known.join(", "))),
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: error.to_string(), hint: None }
    }
}
