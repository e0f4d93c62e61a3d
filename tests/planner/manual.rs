//! A command of the manual fails when a part of it fails.

use std::fs;
use std::path::Path;

/// A shell's status is that of its last command, and a pipeline's that of its last part.
#[test]
fn no_block_of_commands_goes_on_after_a_failure() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let text: String = pages.chain([root.join("README.md")]).map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks: Vec<_> = text.split("```").filter_map(|part| part.strip_prefix("sh\n")).collect();
    assert!(blocks.len() >= 10);
    let hides_failure = |block: &&str| {
        let joined = block.replace("\\\n", " ").replace("&&\n", "&& ").replace("|\n", "| ");
        // Lines that each have a comment are alternatives, and no steps.
        let has_loose_steps = joined.lines().count() > 1 && !joined.lines().all(|line| line.contains("  # "));
        has_loose_steps || (joined.contains(" | ") && !joined.contains("set -o pipefail"))
    };
    assert_eq!(blocks.into_iter().filter(hides_failure).collect::<Vec<_>>(), [""; 0]);
}
