// The input of the `rustc` workload.
use std::collections::{BTreeMap, HashSet};

pub fn by_frequency(text: &str, ignored: &HashSet<String>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for word in text.split_whitespace().map(str::to_lowercase) {
        if !ignored.contains(&word) {
            *counts.entry(word).or_insert(0_usize) += 1;
        }
    }
    let mut distinct: Vec<_> = counts.into_iter().collect();
    distinct.sort_by(|a, b| b.1.cmp(&a.1));
    distinct.into_iter().map(|(word, _)| word).collect()
}
