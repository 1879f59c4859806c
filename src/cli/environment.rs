//! Every flag of `run` can also be set as `LEADERLENS_ITS_NAME`.

use std::env;

use clap::{Arg, Args, Command};

use super::run_flags::{NOT_SETTINGS, RunFlags};

const PREFIX: &str = "LEADERLENS_";
/// Kubernetes adds variables such as `LEADERLENS_PORT` for a service of that name, which are further off.
const MAX_TYPOS: usize = 2;

fn variable_of(flag: &str) -> String {
    format!("{PREFIX}{}", flag.to_uppercase().replace('-', "_"))
}

pub fn with_variable(arg: Arg) -> Arg {
    match arg.get_long().filter(|flag| !NOT_SETTINGS.contains(flag)).map(variable_of) {
        Some(variable) => arg.env(variable).hide_env(true),
        None => arg,
    }
}

/// The variable that has this value, for a flag as clap shows it: `--topics <PATTERNS>`.
pub fn holding(shown: &str, value: &str) -> Option<String> {
    let variable = variable_of(shown.strip_prefix("--")?.split([' ', '[', '=']).next()?);
    (env::var_os(&variable)? == value).then_some(variable)
}

/// A warning for each variable that is nearly a setting, and so does nothing.
pub fn misspellings() -> Vec<String> {
    let command = RunFlags::augment_args(Command::new("run"));
    let known: Vec<String> = command.get_arguments().filter_map(Arg::get_long).map(variable_of).collect();
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| !known.contains(name));
    let warning = |name: String| {
        let typed = name.to_uppercase();
        // A pod can have thousands of variables, and their length rules most of them out.
        let candidates = known.iter().filter(|known| known.len().abs_diff(typed.chars().count()) <= MAX_TYPOS);
        let by_typos = candidates.map(|known| (strsim::damerau_levenshtein(known, &typed), known));
        let (_, nearest) = by_typos.filter(|(typos, _)| *typos <= MAX_TYPOS).min_by_key(|(typos, _)| *typos)?;
        Some(format!("the variable {name} is ignored; the nearest valid one is {nearest}"))
    };
    names.filter_map(warning).collect()
}
