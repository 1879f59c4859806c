//! The manual's quoted output is the product's, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::process::run;
use crate::support::proxy::BINARY;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all = docs.chain(["README.md", "CHANGELOG.md", "SECURITY.md"].map(|name| root().join(name)));
    all.filter(|path| path.extension().is_some_and(|it| it == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// A line of three dots stands for what is left out.
#[test]
fn quoted_output_is_what_the_command_prints() {
    let mut quotes = 0;
    for (path, page) in pages() {
        for block in page.split("```console\n$ leaderlens ").skip(1) {
            let (command, quoted) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
            let printed =
                run(Command::new(BINARY).args(command.split(' ')).current_dir(root().join("tests/fixtures/outages")));
            for part in quoted.split("\n...\n") {
                assert!(
                    printed.contains(part.trim_end()),
                    "{} quotes\n{part}\nand it prints\n{printed}",
                    path.display()
                );
            }
            quotes += 1;
        }
    }
    assert!(quotes >= 4, "{quotes}");
}

#[test]
fn every_link_has_its_page_and_its_heading() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = String::from_utf8_lossy(&fs::read(target).expect(link)).into_owned();
            let mut headings =
                text.lines().filter_map(|line| Some(line.split_once("# ")?.1.to_lowercase().replace(' ', "-")));
            assert!(anchor.is_empty() || headings.any(|heading| heading == anchor), "{link} in {}", path.display());
        }
    }
}
