//! The folders of `src` depend on one another only as the architecture page says.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// All of a folder's source, apart from its tests.
fn source_of(path: &Path) -> String {
    match path.file_stem().unwrap().to_str().unwrap() {
        "tests" | "sim" => String::new(),
        _ if path.is_dir() => fs::read_dir(path).unwrap().map(|entry| source_of(&entry.unwrap().path())).collect(),
        _ => fs::read_to_string(path).unwrap(),
    }
}

fn quoted(text: &str) -> BTreeSet<String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn each_folder_uses_exactly_the_folders_that_the_page_lists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let entries = fs::read_dir(root.join("src"))
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_dir() && entry.file_name() != "sim");
    let folders: BTreeSet<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    for folder in &folders {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{folder}` |"))).expect(folder);
        let source = source_of(&root.join("src").join(folder));
        let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
            Some(group) => group.split_once('}').unwrap().0.split(", ").collect(),
            None => vec![rest.split(|letter: char| !letter.is_alphanumeric()).next().unwrap()],
        });
        let used: BTreeSet<String> =
            paths.filter(|name| folders.contains(*name) && name != folder).map(str::to_owned).collect();
        assert_eq!(used, quoted(row.split('|').nth(3).unwrap()), "{folder}");
        if row.contains("sockets, clocks") {
            for word in ["tokio", "TcpStream", "Instant", "SystemTime::now", "crate::system", "std::fs"] {
                assert!(!source.contains(word), "{folder} uses {word}");
            }
        }
    }
}

#[test]
fn no_stage_of_the_diagnosis_imports_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let line = page.lines().find_map(|line| line.strip_prefix("diagnose:")).unwrap();
    let stages: Vec<&str> = line.split("─▶").map(str::trim).collect();
    for (index, stage) in stages.iter().enumerate().take(stages.len() - 1) {
        let folder = root.join("src/diagnose").join(stage);
        let source = source_of(&if folder.is_dir() { folder } else { folder.with_extension("rs") });
        for path in source.split("crate::diagnose::").skip(1) {
            let used = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
            assert!(
                ["filter", "tables", "thresholds"].iter().chain(&stages[..index]).any(|name| *name == used),
                "{stage} uses {used}"
            );
        }
    }
}
