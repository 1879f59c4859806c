//! The filters that `status` and `report` share.

use clap::Args;

use crate::diagnose::{Calendar, Filter, When, Window};

#[derive(Args)]
pub struct FilterFlags {
    /// Only this client id, or the clients of this app
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// Only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Only this partition, such as orders-5
    #[arg(long, value_name = "NAME", conflicts_with = "topic", value_parser = Filter::parse_partition)]
    partition: Option<(String, i32)>,
    /// Only this error, by its old or new name or its code
    #[arg(long, value_name = "NAME", value_parser = Filter::parse_error)]
    error: Option<String>,
    /// Only the five minutes each side of this time: 14:03, a broker's log stamp, or how long ago, such as 15m. It is UTC unless it has an offset, as in 14:03+0100
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    around: Option<When>,
    /// Only from this time on
    #[arg(long, value_name = "TIME")]
    since: Option<When>,
    /// Only up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<When>,
}

impl FilterFlags {
    pub fn window(&self) -> Window {
        Window { since: self.since.clone(), until: self.until.clone(), around: self.around.clone() }
    }

    pub fn without_times(&self) -> Filter {
        let (topic, partition) = self.partition.clone().unzip();
        let (client, error) = (self.client.clone(), self.error.clone());
        Filter { client, topic: topic.or(self.topic.clone()), partition, error, since: None, until: None }
    }

    pub fn filter(&self, calendar: Calendar) -> Filter {
        let (since, until) = self.window().ends(calendar);
        Filter { since, until, ..self.without_times() }
    }

    /// For a running proxy, which reads the times by its own clock and events.
    pub fn query(&self) -> impl Iterator<Item = (&'static str, String)> {
        let typed = |when: &Option<When>| when.as_ref().map(|when| when.typed.clone());
        let all = [
            ("client", self.client.clone()),
            ("topic", self.topic.clone()),
            ("partition", self.partition.as_ref().map(|(topic, number)| format!("{topic}/{number}"))),
            ("error", self.error.clone()),
            ("around", typed(&self.around)),
            ("since", typed(&self.since)),
            ("until", typed(&self.until)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}
