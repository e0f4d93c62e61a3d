//! One part of the spec, after validation.

use super::Problem;

#[derive(Clone, Debug, PartialEq)]
pub enum Field<T> {
    Set(T),
    /// The spec leaves it out, so whatever it made earlier may be removed.
    Unset,
    /// The spec has it wrong. Whatever is in force stays, since a typo must not take anything away.
    Refused,
}

impl<T> Field<T> {
    /// Adds the reason to `problems` if it is refused.
    pub(super) fn checked(given: Option<Result<T, Problem>>, problems: &mut Vec<Problem>) -> Self {
        match given {
            Some(Ok(value)) => Self::Set(value),
            Some(Err(problem)) => {
                problems.push(problem);
                Self::Refused
            }
            None => Self::Unset,
        }
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Set(value) => Some(value),
            Self::Unset | Self::Refused => None,
        }
    }

    /// Whether the spec has it, rightly or wrongly.
    pub fn is_given(&self) -> bool {
        !matches!(self, Self::Unset)
    }
}
