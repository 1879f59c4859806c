//! Parses one line of an event log.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::from_str;

use crate::event::{
    Blame, Body, Event, FORMAT_VERSION, FlatStall, Name, Origin, Outcome, Stall, StallHead, Step, StepKind, Timestamp,
};

/// Errors in half a second, and the milliseconds of thirty years.
const MAX_COUNT: f64 = 1e10;
const MAX_MILLIS: f64 = 1e12;

#[derive(Deserialize)]
struct Envelope<'a> {
    v: u32,
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    time: Timestamp,
    #[serde(borrow, default)]
    instance: Cow<'a, str>,
    #[serde(borrow, default)]
    run_id: Cow<'a, str>,
    #[serde(default)]
    recap: bool,
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// The line ends in the middle of its JSON.
    CutShort,
    Damaged(String),
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        // The reader names the line of the file.
        if error.is_eof() {
            Self::CutShort
        } else {
            Self::Damaged(error.to_string().replace(" at line 1 column", " at column"))
        }
    }
}

/// `None` for a type that this release does not know. `origin` is updated to the line's own; it is
/// nearly always that of the line before.
pub fn parse_line(line: &str, origin: &mut Origin) -> Result<Option<Event>, Unreadable> {
    read(line, origin)?.map(|event| check_figures(&event.body).map(|()| event)).transpose()
}

/// Figures are added up later, so one that no run could have written must not get in.
fn check_figures(body: &Body) -> Result<(), Unreadable> {
    let check = |field: &str, figure: f64, most: f64| {
        if (0.0..=most).contains(&figure) {
            Ok(())
        } else {
            Err(Unreadable::Damaged(format!("its {field} of {figure:?} is impossible, so the file is damaged")))
        }
    };
    let check_subject = |head: &StallHead| match (head.place(), head.resource.zip(head.name.as_ref())) {
        (None, None) => {
            Err(Unreadable::Damaged("it has neither a topic and a partition nor a resource and a name".into()))
        }
        _ => Ok(()),
    };
    let check_steps = |steps: &[Step]| steps.iter().try_for_each(|step| check("at_ms", step.at_ms, MAX_MILLIS));
    match body {
        Body::Recap(body) => check_figures(body),
        Body::StallOpened(opened) => check_subject(&opened.head).and_then(|()| check_steps(&opened.steps)),
        Body::Errors(errors) => check("count", errors.count as f64, MAX_COUNT),
        Body::RecordsAtRisk(at_risk) => check("duration_ms", at_risk.duration_ms, MAX_MILLIS),
        Body::Stall(stall) => {
            let blame = stall.blame_ms;
            check_subject(&stall.head)?;
            check_steps(&stall.steps)?;
            check("longest_wait_ms", stall.longest_wait_ms.unwrap_or(0.0), MAX_MILLIS)?;
            check("unresolved_ms", stall.unresolved_ms.unwrap_or(0.0), MAX_MILLIS)?;
            check("duration_ms", stall.duration_ms, MAX_MILLIS)?;
            check("overhead_ms", stall.overhead_ms.unwrap_or(0.0), MAX_MILLIS)?;
            [blame.cluster, blame.client, blame.unknown]
                .into_iter()
                .try_for_each(|share| check("blame_ms", share, MAX_MILLIS))
        }
        _ => Ok(()),
    }
}

fn read(line: &str, origin: &mut Origin) -> Result<Option<Event>, Unreadable> {
    if line.contains("\"type\":\"stall\"")
        && let Ok(flat) = from_str::<FlatStall<'_>>(line)
        && (flat.v, flat.r#type) == (FORMAT_VERSION, "stall")
    {
        update(origin, flat.instance, flat.run_id);
        return Ok(Some(Event { time: flat.time, body: Body::Stall(completed(Box::new(flat.into()))) }));
    }
    let envelope: Envelope<'_> = from_str(line)?;
    if envelope.v > FORMAT_VERSION {
        return Err(Unreadable::Damaged(format!(
            "it has format version {}, and this release reads up to {FORMAT_VERSION}; upgrade leaderlens",
            envelope.v
        )));
    }
    update(origin, &envelope.instance, &envelope.run_id);
    let body = match &*envelope.r#type {
        "stall" | "wait" => from_str(line).map(completed).map(Body::Stall),
        "run_started" => from_str(line).map(Body::RunStarted),
        "run_stopped" => from_str(line).map(Body::RunStopped),
        "stall_opened" | "wait_opened" => from_str(line).map(Body::StallOpened),
        "stall_dismissed" => from_str(line).map(Body::StallDismissed),
        "still_open" => from_str(line).map(Body::StillOpen),
        "leader_change" => from_str(line).map(Body::LeaderChange),
        "partitions" => from_str(line).map(Body::Partitions),
        "topics_forgotten" => from_str(line).map(Body::TopicsForgotten),
        "broker" => from_str(line).map(Body::Broker),
        "client" => from_str(line).map(Body::Client),
        "activity" => from_str(line).map(Body::Activity),
        "errors" => from_str(line).map(Body::Errors),
        "exchanges" => from_str(line).map(Body::Exchanges),
        "records_at_risk" => from_str(line).map(Body::RecordsAtRisk),
        "sign" => from_str(line).map(Body::Sign),
        "sighting" => from_str(line).map(Body::Sighting),
        "finding" => from_str(line).map(Body::Finding),
        "clock_step" => from_str(line).map(Body::ClockStep),
        other if other.contains(char::is_uppercase) => {
            return Err(Unreadable::Damaged(format!(
                "its type '{other}' is not in lower case, so the file has been edited"
            )));
        }
        _ => return Ok(None),
    };
    Ok(Some(Event { time: envelope.time, body: if envelope.recap { Body::Recap(Box::new(body?)) } else { body? } }))
}

fn update(origin: &mut Origin, instance: &str, run_id: &str) {
    for (known, read) in [(&mut origin.instance, instance), (&mut origin.run_id, run_id)] {
        if **known != *read {
            *known = Name::from(read);
        }
    }
}

/// Fills in what a line leaves unsaid.
fn completed(mut stall: Box<Stall>) -> Box<Stall> {
    if stall.blame_ms == Blame::default() {
        stall.blame_ms.unknown = stall.duration_ms;
    }
    // A log with no `held_by_client` steps says the same through its blame.
    let is_all_its_own = stall.outcome == Outcome::Slow && stall.blame_ms.client >= stall.duration_ms;
    if is_all_its_own && stall.blame_ms.client > 0.0 && !stall.is_self_inflicted() && stall.steps.len() <= 1 {
        let held = Step { at_ms: 0.0, step: StepKind::HeldByClient, broker: None, error: None };
        stall.steps = stall.steps.iter().cloned().chain([held]).collect();
    }
    stall
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_figure_is_named_and_not_added_up() {
        let stall = include_str!("../../tests/fixtures/events-v1.jsonl")
            .lines()
            .find(|line| line.contains(r#""type":"stall""#));
        for (place, field) in [("/duration_ms", "duration_ms"), ("/steps/0/at_ms", "at_ms")] {
            let mut line: serde_json::Value = from_str(stall.unwrap()).unwrap();
            *line.pointer_mut(place).unwrap() = 1e300.into();
            let read = parse_line(&line.to_string(), &mut Origin { instance: "".into(), run_id: "".into() });
            let why = format!("its {field} of 1e300 is impossible, so the file is damaged");
            assert_eq!(read.unwrap_err(), Unreadable::Damaged(why));
        }
    }
}
