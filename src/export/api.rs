//! `/api/v1/`: the diagnosis as read-only JSON.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use super::packed;
use crate::diagnose::{Calendar, Diagnosis, Filter, Search, Window};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

pub fn refusal(status: StatusCode, error: impl Into<String>) -> Response {
    (status, Json(serde_json::json!({ "error": error.into() }))).into_response()
}

pub async fn answer(
    State(diagnosis): State<Arc<Mutex<Diagnosis>>>,
    Path(name): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
    request: HeaderMap,
) -> Response {
    let diagnosis = diagnosis.lock();
    let (filter, search, limit) = match read_query(query, diagnosis.calendar()) {
        Ok(read) => read,
        Err(error) => return refusal(StatusCode::BAD_REQUEST, error),
    };
    let view = diagnosis.view(&filter, limit).searching(search);
    match name.as_str() {
        "overview" => json(&request, &view.overview()),
        "summary" => json(&request, &view.summary()),
        "apps" => json(&request, &view.apps()),
        "clients" => json(&request, &view.clients()),
        "errors" => json(&request, &view.errors()),
        "partitions" => json(&request, &view.partitions()),
        "brokers" => json(&request, &view.brokers()),
        "stalls" => json(&request, &view.stalls()),
        "waits" => json(&request, &view.waits()),
        "pauses" => json(&request, &view.pauses()),
        "faults" => json(&request, &view.faults()),
        "witness" => json(&request, &view.witness()),
        "incidents" => json(&request, &view.incidents()),
        "findings" => json(&request, &view.findings()),
        _ => refusal(
            StatusCode::NOT_FOUND,
            format!(
                "there is no '{name}'; try overview, summary, apps, clients, errors, partitions, brokers, stalls, waits, pauses, faults, incidents, findings, witness or events"
            ),
        ),
    }
}

fn json(request: &HeaderMap, value: &impl serde::Serialize) -> Response {
    packed::answer(request, "application/json", |out| Ok(serde_json::to_writer(out, value)?))
}

/// A misspelt filter is refused: ignoring it would show everything as if it had matched.
fn read_query(query: Vec<(String, String)>, calendar: Calendar) -> Result<(Filter, Search, usize), String> {
    let (mut filter, mut search, mut limit) = (Filter::default(), Search::default(), DEFAULT_LIMIT);
    let mut window = Window::default();
    for (name, value) in query {
        match name.as_str() {
            "client" | "client_id" => filter.client = Some(value),
            "topic" => filter.topic = Some(value),
            "error" => filter.error = Some(Filter::parse_error(&value)?),
            "partition" => (filter.topic, filter.partition) = Some(Filter::parse_partition(&value)?).unzip(),
            "since" => window.since = Some(value.parse()?),
            "until" => window.until = Some(value.parse()?),
            "around" => window.around = Some(value.parse()?),
            "sort" => search.order = value.parse()?,
            "find" => search.find(&value),
            "offset" => search.offset = value.parse().map_err(|_| format!("the offset '{value}' is not a number"))?,
            "limit" => {
                limit = value
                    .parse::<usize>()
                    .map_err(|_| format!("the limit '{value}' is not a number; the most is {MAX_LIMIT}"))?
                    .min(MAX_LIMIT)
            }
            _ => {
                return Err(format!(
                    "there is no filter '{name}'; use client, topic, partition, error, since, until, around, find, sort, offset or limit"
                ));
            }
        }
    }
    (filter.since, filter.until) = window.ends(calendar);
    Ok((filter, search, limit))
}
