//! What users hand in: event logs, the port map, key stores, and the values of flags and filters.

use std::io::Cursor;
use std::time::Duration;

use crate::cli::values;
use crate::diagnose::view::Overview;
use crate::diagnose::{Calendar, Diagnosis, Filter, Thresholds, Window};
use crate::event::Timestamp;
use crate::relay::PortMap;
use crate::report::{Gates, Grouping, LogReader, Screen, exit_summary, page};
use crate::security::jks::{self, Jks};

pub fn event_log(input: &[u8]) {
    report(input.to_vec());
}

/// Goes all the way to each form of output. Returns how many events were read, or `None` if the log
/// was refused.
pub fn report(log: Vec<u8>) -> Option<usize> {
    let mut reader = LogReader::new("log".to_owned(), Cursor::new(log)).ok()?;
    let (mut diagnosis, mut count) = (Diagnosis::new(Thresholds::default(), Filter::default()), 0);
    while let Some((origin, event)) = reader.next_event().ok()? {
        diagnosis.feed(&origin, &event);
        count += 1;
    }
    diagnosis.conclude();
    let overview = diagnosis.view(&Filter::default(), 100).overview();
    diagnosis.view(&Filter { since: Some(Timestamp(0)), ..Filter::default() }, 100).summary();
    Gates { max_stall: Some(Duration::ZERO), max_errors: Some(0), ..Gates::default() }.exceeded(&overview);

    let screen = Screen { rows: 5, live: false, grouping: Grouping::ByApp };
    let text = screen.text(&overview, false) + &screen.markdown(&overview) + &exit_summary(&diagnosis);
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
    let json = serde_json::to_string(&overview).expect("an overview is JSON");
    assert!(serde_json::from_str::<Overview>(&json).is_ok(), "{json}");
    let tags = |overview| page(overview).expect("an overview is JSON").bytes().filter(|byte| *byte == b'<').count();
    if json.contains('<') {
        assert_eq!(tags(Some(&overview)), tags(None));
    }
    Some(count)
}

pub fn port_map(input: &[u8]) {
    if let Ok(map) = PortMap::parse(input) {
        let saved = serde_json::to_vec_pretty(&map).expect("a port map is JSON");
        assert_eq!(PortMap::parse(&saved).ok(), Some(map));
    }
}

/// The parsers of listeners are left out, because they look names up.
pub fn flag_values(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    for broker in values::bootstrap(text).into_iter().flat_map(|list| list.brokers) {
        assert_eq!(values::broker(&broker.to_string()), Ok(broker));
    }
    let _any_verdict = (values::ports(text), values::duration(text), values::size(text), values::count(text));
    let _any_verdict =
        (values::number(text), values::mark(text), values::topic_patterns(text), Filter::parse_error(text));
    let _any_verdict = text.parse().map(|when| {
        let calendar = Calendar { now: Timestamp(0), first: Timestamp(0), last: Timestamp(0) };
        Window { around: Some(when), ..Window::default() }.ends(calendar).0.map(|time| time.to_string())
    });
}

pub fn java_store(input: &[u8]) {
    if let Some(store) = Jks::parse(input) {
        assert!(store.certificates.iter().map(|certificate| certificate.len()).sum::<usize>() < input.len());
        store.is_sealed_with("changeit");
        store.keys.iter().filter_map(|(_, key)| jks::decrypt(key, "changeit")).for_each(drop);
    }
}
