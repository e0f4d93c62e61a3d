//! Seeded text with all that quoting can get wrong.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

const PIECES: [&str; 26] = [
    "'", "\"", "`", "\\", "\\n", "$$", "$1", "%", "%41", "_", ";", "--", "/*", "#", " ", "?", "&", "=", "@", ":", "/",
    "+", "é", "字", "a", "0",
];

pub fn awkward(random: &mut StdRng) -> String {
    (0..random.random_range(1..8)).map(|_| *PIECES.choose(random).unwrap()).collect()
}
