// Builds an index of words in standard containers, for the tests of folding.
use std::collections::HashMap;

#[inline(never)]
fn add(index: &mut HashMap<String, Vec<(u64, u64)>>, word: String, place: u64) {
    index.entry(word).or_default().push((place, place)); // HOLDS MOST
}

fn main() {
    let mut index = HashMap::new();
    for i in 0..20000 {
        add(&mut index, format!("word {}", i % 500), i);
    }
    assert_eq!(index.len(), 500);
}
