//! Reads a TOML file whose keys are the flags of `run`.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, Args, Command, Id};
use toml::{Spanned, Value};

use super::run_flags::{NOT_SETTINGS, RunFlags};
use crate::text;

/// Each value as it would be typed after its flag, already checked by that flag's parser. An error
/// gives the line and the key, never a value, which may be a secret that was pasted in.
pub fn read(path: &Path) -> Result<BTreeMap<Id, String>> {
    let text = std::fs::read(path)
        .and_then(|bytes| text::decode_all(&bytes))
        .with_context(|| format!("cannot read the config file {}", path.display()))?;
    // TOML knows no lone carriage return.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let line_of = |offset: usize| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    let at = |offset: usize| format!("{}, line {}", path.display(), line_of(offset));
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(line_of(offset) - 1).unwrap_or_default().trim();
        let fix = if line.contains('\u{a0}') {
            "replace its no-break space with a plain one"
        } else {
            "write key = \"value\", with straight quotes"
        };
        let key = key_of(line).map_or(String::new(), |key| format!(" in the setting '{key}'"));
        // The parser's own words can quote the text, after a colon or in backticks.
        let cause = error.message().split(['`', ':', ',', '\n']).next().unwrap_or_default().trim_end();
        anyhow!("{}: {cause}{key}; {fix}", at(offset))
    })?;

    let command = RunFlags::augment_args(Command::new("run").no_binary_name(true));
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut values = BTreeMap::new();
    for (key, value) in entries {
        let (id, value) = check(&command, key.get_ref(), value).with_context(|| at(key.span().start))?;
        if values.insert(id, value).is_some() {
            bail!("{}: '{key}' is set twice; remove one", at(key.span().start));
        }
    }
    Ok(values)
}

/// What stands before the `=`, if that reads like a setting's name and not like a piece of a secret.
fn key_of(line: &str) -> Option<&str> {
    let (key, value) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
    let is_name = key.len() <= 64 && key.chars().all(|letter| letter.is_ascii_alphabetic() || "._-".contains(letter));
    (is_name && !key.is_empty() && !value.trim_matches('=').is_empty()).then_some(key)
}

fn check(command: &Command, key: &str, value: &Value) -> Result<(Id, String)> {
    if value.is_table() {
        bail!("this file has no sections or dotted keys; remove '{key}', and write each key as its flag is spelled");
    }
    let wanted = key.trim_start_matches("--").to_lowercase().replace('_', "-");
    let keys = || {
        command
            .get_arguments()
            .filter_map(|arg| Some((arg.get_long()?, arg)))
            .filter(|(name, _)| *name != "config" && !NOT_SETTINGS.contains(name))
    };
    let Some((name, arg)): Option<(&str, &Arg)> = keys().find(|(name, _)| *name == wanted) else {
        let similarity =
            |name: &str| strsim::jaro_winkler(name, &wanted) + strsim::normalized_damerau_levenshtein(name, &wanted);
        let nearest =
            keys().map(|(name, _)| name).max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap_or_default();
        bail!("unknown key '{key}'; the nearest valid key is '{nearest}'");
    };
    let typed = as_typed(value);
    command.clone().try_get_matches_from([format!("--{name}={typed}")]).map_err(|error| {
        let choices: Vec<String> = arg.get_possible_values().iter().map(|choice| choice.get_name().into()).collect();
        let cause = match error.source() {
            _ if !choices.is_empty() => format!("expected one of {}", choices.join(", ")),
            // clap's own check of a range begins with the number.
            Some(cause) => cause.to_string().trim_start_matches(&format!("{typed} is ")).to_owned(),
            None => "it is empty".to_owned(),
        };
        anyhow!("the value of '{name}' is invalid: {cause}")
    })?;
    Ok((arg.get_id().clone(), typed))
}

fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_typed).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
