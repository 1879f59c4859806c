//! Scores as Markdown.

use std::collections::BTreeMap;

use super::faults::Fault;
use super::score::Score;

const COMMONEST_SHOWN: usize = 25;

/// One column for each. Returns whether nothing wrong was said.
pub fn print(columns: &[(String, &Score)]) -> bool {
    let headings = columns.iter().map(|(heading, _)| heading.as_str()).collect::<Vec<_>>().join(" | ");
    let head = |first: &str| println!("\n| {first} | {headings} |\n|---|{}", "--:|".repeat(columns.len()));
    let row = |name: &str, cell: &dyn Fn(&Score) -> String| {
        println!("| {name} | {} |", columns.iter().map(|(_, score)| cell(score)).collect::<Vec<_>>().join(" | "));
    };
    head("Sharp, open, silent, wrong");
    for fault in Fault::ALL.iter().filter(|fault| columns.iter().any(|(_, score)| score.grades.contains_key(fault))) {
        row(&format!("{fault:?}"), &|score| {
            score.grades.get(fault).map_or(String::new(), |counts| counts.map(|count| count.to_string()).join(", "))
        });
    }
    head("Measure");
    let costly = |score: &Score| score.totals().iter().sum::<u32>();
    row("Costly faults", &|score| costly(score).to_string());
    for (grade, name) in ["Sharp", "Open", "Silent", "Wrong"].into_iter().enumerate() {
        row(name, &|score| format!("{:.0}%", 100.0 * f64::from(score.totals()[grade]) / f64::from(costly(score))));
    }
    row("Wrong statements", &|score| score.mistakes.len().to_string());
    row("Paused time that is `unknown`", &|score| format!("{:.0}%", 100.0 * score.unknown_s / score.paused_s));

    for (heading, score) in columns {
        let mut counts = BTreeMap::<_, Vec<&str>>::new();
        for (whose, mistake) in &score.mistakes {
            let words = mistake.words.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == ' ');
            counts.entry((mistake.after.map(|(fault, _)| fault), words)).or_default().push(whose);
        }
        let mut commonest = Vec::from_iter(counts);
        commonest.sort_by_key(|(_, cases)| std::cmp::Reverse(cases.len()));
        eprintln!("\nThe commonest wrong statements, {heading}:");
        for ((after, words), cases) in commonest.iter().take(COMMONEST_SHOWN) {
            let after = after.map_or("in calm".to_owned(), |fault| format!("{fault:?}"));
            eprintln!("{:6}  {after}: {words} ({})", cases.len(), cases[0]);
        }
    }
    columns.iter().all(|(_, score)| score.mistakes.is_empty())
}
