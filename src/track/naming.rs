//! The user's choices of which topics are followed and what clients are called.

use std::borrow::Cow;

use wildmatch::WildMatch;

use crate::text::generated_ids;

/// Matches a whole name: `*` is any text and `?` any one character.
pub type Pattern = WildMatch;

#[derive(Debug, Default, Clone)]
pub struct TopicFilter {
    /// Empty for every topic.
    pub only: Vec<Pattern>,
    pub except: Vec<Pattern>,
}

impl TopicFilter {
    pub(super) fn is_set(&self) -> bool {
        !self.only.is_empty() || !self.except.is_empty()
    }

    pub(super) fn follows(&self, topic: &str) -> bool {
        let any_of = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(topic));
        (self.only.is_empty() || any_of(&self.only)) && !any_of(&self.except)
    }
}

#[derive(Debug, Default, Clone)]
pub struct IdFolding {
    /// The first that matches an id takes its place.
    pub patterns: Vec<Pattern>,
    /// Whether the UUIDs and the final number in any other id become `*`.
    pub generated: bool,
}

impl IdFolding {
    pub(super) fn fold<'a>(&self, id: &'a str) -> Cow<'a, str> {
        match self.patterns.iter().find(|pattern| pattern.matches(id)) {
            Some(pattern) => pattern.pattern().into(),
            None if self.generated => generated_ids::starred(id).into(),
            None => id.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_comes_before_the_rule_for_generated_ids() {
        let folding = IdFolding { patterns: vec![Pattern::new("job-*"), Pattern::new("j*")], generated: true };
        for (id, folded) in [
            ("job-7-reader-1", "job-*"),
            ("producer-12", "producer-*"),
            ("consumer-billing-3", "consumer-billing-*"),
            ("pay-0B1c2d3e-0000-4000-8000-123456789012", "pay-*"),
            ("é0b1c2d3e-0000-4000-8000-123456789012-StreamThread-1-producer", "é*-StreamThread-1-producer"),
            ("s3", "s3"),
            ("api-v2", "api-v2"),
            ("trailing-", "trailing-"),
            ("", ""),
        ] {
            assert_eq!(folding.fold(id), folded);
        }
        assert_eq!(IdFolding::default().fold("producer-12"), "producer-12");
    }
}
