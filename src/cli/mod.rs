//! Flags, environment and file, resolved once into validated settings.

mod admin_flags;
mod capture;
mod check;
mod config_file;
mod demo;
mod drill;
mod environment;
mod filter_flags;
mod fleet;
mod redirect;
#[cfg(target_os = "linux")]
mod rehearse;
mod report;
mod resolve;
mod run;
mod run_flags;
mod secured;
mod service;
#[cfg(target_os = "linux")]
mod sockets;
mod status;
mod threshold_flags;
pub mod values;
mod verdict;
mod witness;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use clap::{Command, CommandFactory, FromArgMatches, Parser};

use self::run_flags::RunFlags;
use crate::text::printable;

const THRESHOLD_EXCEEDED: u8 = 1;
const FAILURE: u8 = 2;

/// A Kafka sidecar proxy that shows which client stalled when a leader moved, for how long, and
/// whose fault it was.
#[derive(Parser)]
#[command(name = "leaderlens", version = env!("LEADERLENS_VERSION"), max_term_width = 100)]
enum Cli {
    /// Relay Kafka traffic, or watch its sockets or a live capture of it, and measure its stalls
    Run(Box<RunFlags>),
    /// Show what a running proxy sees: what happened, who felt it and what to do
    Status(status::Flags),
    /// Show the same from event logs or a packet capture, and check thresholds
    Report(Box<report::Flags>),
    /// Serve the same page and API over many proxies, following their admin ports
    Fleet(Box<fleet::Flags>),
    /// Move leaders on purpose, and show what that costs each client
    Drill(Box<drill::Flags>),
    /// Act out a crash and other faults for a test instance of an app, and show what each costs it
    #[cfg(target_os = "linux")]
    Rehearse(Box<rehearse::Flags>),
    /// Ask the brokers when elections happen, and log it for `report` to merge with the proxies' logs
    Witness(Box<witness::Flags>),
    /// Print the firewall rules for --transparent
    Redirect(redirect::Flags),
    /// Watch real producers stall on a mock cluster (needs the cargo feature `demo`)
    Demo(demo::Flags),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Runs the `leaderlens` command with this process's arguments. The exit code is 0 if all is well,
/// 1 if a threshold was exceeded and 2 on failure.
pub fn main() -> ExitCode {
    match parse(&std::env::args_os().collect::<Vec<_>>()).and_then(execute) {
        Ok(code) => code,
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            warn(&format!("{error:#}"));
            ExitCode::from(FAILURE)
        }
    }
}

fn execute(cli: Cli) -> Result<ExitCode> {
    match cli {
        Cli::Run(flags) => run::run(&flags)?,
        Cli::Status(flags) => status::run(flags)?,
        Cli::Report(flags) => return report::run(*flags),
        Cli::Fleet(flags) => fleet::run(*flags)?,
        Cli::Drill(flags) => return drill::run(*flags),
        #[cfg(target_os = "linux")]
        Cli::Rehearse(flags) => return rehearse::run(*flags),
        Cli::Witness(flags) => witness::run(*flags)?,
        Cli::Redirect(flags) => print(&flags.rules())?,
        Cli::Demo(flags) => demo::run(flags)?,
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "leaderlens", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn command() -> Command {
    Cli::command().mut_subcommand("run", |run| run.mut_args(environment::with_variable))
}

/// The config file's values become the flags' defaults, which puts them below the environment.
fn parse(arguments: &[OsString]) -> Result<Cli> {
    let parse_with = |command: Command| {
        command.try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches)).map_err(explain)
    };
    let cli = parse_with(command())?;
    let Cli::Run(flags) = &cli else { return Ok(cli) };
    let Some(path) = &flags.config else { return Ok(cli) };
    let values = config_file::read(path)?;
    parse_with(command().mut_subcommand("run", |run| {
        values.into_iter().fold(run, |run, (id, value)| run.mut_arg(id, |arg| arg.default_value(value)))
    }))
}

fn explain(error: clap::Error) -> anyhow::Error {
    if matches!(
        error.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        error.exit();
    }
    let context = |kind: ContextKind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let argument = context(ContextKind::InvalidArg);
    let hint = match error.kind() {
        ErrorKind::UnknownArgument if matches!(&*argument, "true" | "false") => {
            format!("; join it to its flag, as in --splice={argument}")
        }
        _ => environment::holding(&argument, &context(ContextKind::InvalidValue))
            .map_or(String::new(), |variable| format!("; it comes from {variable}")),
    };
    anyhow!("{}{hint}; see --help", one_line(&error))
}

fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .map(str::trim)
        .filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").replace(" tip: ", "; ")
}

fn warn(line: &str) {
    let _nobody_to_tell = writeln!(io::stderr(), "leaderlens: {}", printable(line));
}

fn tell(line: &str) {
    let _only_progress = writeln!(io::stderr(), "{}", printable(line));
}

/// Unlike `print!`, it does not panic on a closed pipe.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}
