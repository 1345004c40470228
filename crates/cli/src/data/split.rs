//! The parts of a data set, and what each is wanted for.

/// The part of a data set that a name marks, as in `x_train`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Split {
    Unmarked,
    Training,
    Validation,
    Test,
}

/// What a part of a data set is wanted for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Training,
    /// To validate on, if the training data marks a part for it. It must have these classes.
    HeldOut(Option<&'a [String]>),
    /// To validate on, from a place that the user named for it.
    Validation(Option<&'a [String]>),
}

impl Split {
    pub(super) fn named(word: &str) -> Option<Self> {
        match &*word.to_lowercase() {
            "train" | "training" => Some(Self::Training),
            "val" | "valid" | "validation" | "dev" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }
}

impl<'a> Purpose<'a> {
    /// The splits that serve it, the best first.
    pub(super) fn splits(self) -> &'static [Split] {
        match self {
            Self::Training => &[Split::Training, Split::Unmarked],
            Self::HeldOut(_) => &[Split::Validation, Split::Test],
            Self::Validation(_) => &[Split::Validation, Split::Test, Split::Unmarked],
        }
    }

    pub(super) fn classes(self) -> Option<&'a [String]> {
        match self {
            Self::Training => None,
            Self::HeldOut(classes) | Self::Validation(classes) => classes,
        }
    }
}
