//! The filters that `status` and `report` share.

use std::time::SystemTime;

use clap::Args;

use crate::diagnose::Filter;
use crate::event::Timestamp;

#[derive(Args)]
pub struct FilterFlags {
    /// Only this client id
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Only this error, by its old or new name or its code
    #[arg(long, value_name = "NAME", value_parser = Filter::parse_error)]
    error: Option<String>,
    /// Only from this time on: 2026-01-05T10:00:00Z, or how long ago, such as 15m
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
}

fn time(text: &str) -> Result<Timestamp, String> {
    Filter::parse_time(text, SystemTime::now().into())
}

impl FilterFlags {
    pub fn filter(self) -> Filter {
        Filter { client: self.client, topic: self.topic, error: self.error, since: self.since, until: self.until }
    }
}
