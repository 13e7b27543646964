//! The topics that a command reads.

use super::values::parse_topic;
use crate::client::consumer::check_weights;

/// Written as `a,b`, or in their order of preference as `high:9,low:1`.
#[derive(Clone)]
pub(in crate::cli) struct Sources {
    pub topics: Vec<String>,
    /// One for each topic, or none.
    pub weights: Vec<u32>,
}

impl Sources {
    /// For an option that may be repeated.
    pub fn join(all: &[Self]) -> Result<Self, String> {
        let each = all.iter().flat_map(|sources| {
            let weights =
                sources.weights.iter().map(|weight| format!(":{weight}")).chain(std::iter::repeat(String::new()));
            sources.topics.iter().zip(weights).map(|(topic, weight)| format!("{topic}{weight}"))
        });
        Self::parse(&Vec::from_iter(each).join(","))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut topics = Vec::new();
        let mut weights = Vec::new();
        for source in text.split(',').map(str::trim) {
            let (name, weight) = source.split_once(':').map_or((source, None), |(name, weight)| (name, Some(weight)));
            let topic = parse_topic(name)?;
            if topics.contains(&topic) {
                return Err(format!("name '{topic}' once"));
            }
            topics.push(topic);
            weights.extend(weight.map(|weight| weight.parse().unwrap_or(0)));
        }
        if !weights.is_empty() && weights.len() < topics.len() {
            return Err("give every topic a weight, as in high:9,low:1, or none".into());
        }
        check_weights(&weights).map_err(|error| format!("{}. {}", error.cause(), error.remedy()))?;
        Ok(Self { topics, weights })
    }
}
