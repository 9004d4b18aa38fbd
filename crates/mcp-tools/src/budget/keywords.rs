//! Scores tools by keyword, with BM25F over word stems and character n-grams.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use mcp_core::Json;
use rust_stemmers::{Algorithm, Stemmer};

use super::truncate_text;
use super::words::{is_stop_word, split_words};
use crate::Tool;

/// The weights of the name, title, server, description, argument names and argument descriptions.
const FIELD_WEIGHTS: [f32; 6] = [5.0, 1.0, 1.0, 1.0, 0.5, 0.25];
const NAME_FIELD: usize = 0;
const MAX_FIELD_BYTES: usize = 2048;

/// BM25's `k1` and `b`.
const SATURATION: f32 = 2.0;
const LENGTH_NORMALIZATION: f32 = 0.75;

/// N-grams match what stems miss: compounds with no separator, abbreviations and misspellings.
const NGRAM_LENGTH: usize = 4;
/// The n-grams of one word share this weight, so that long words do not dominate.
const NGRAM_WEIGHT: f32 = 1.25;

/// Stop words are indexed only in names, where they distinguish `turn_on` from `turn_off`.
const STOP_WORD_WEIGHT: f32 = 0.1;

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Term {
    Stem(String),
    Ngram([char; NGRAM_LENGTH]),
    StopWord(String),
}

impl Term {
    fn compute_weight(&self, ngram_count: usize) -> f32 {
        match self {
            Self::Stem(_) => 1.0,
            Self::Ngram(_) => NGRAM_WEIGHT / ngram_count as f32,
            Self::StopWord(_) => STOP_WORD_WEIGHT,
        }
    }
}

fn extract_terms(word: &str) -> Vec<Term> {
    let word = word.to_lowercase();
    if is_stop_word(&word) {
        return vec![Term::StopWord(word)];
    }
    let padded: Vec<_> = ['^'].into_iter().chain(word.chars()).chain(['$']).collect();
    let ngrams = padded.array_windows().copied().map(Term::Ngram);
    let stem = Stemmer::create(Algorithm::English).stem(&word).into_owned();
    ngrams.chain([Term::Stem(stem)]).collect()
}

pub(crate) struct KeywordIndex {
    /// For each term, the index of each tool that has it, and its weighted frequency there.
    postings: IndexMap<Term, Vec<(usize, f32)>>,
    tool_count: usize,
}

/// The indices in [`KeywordIndex::postings`] of one word's terms.
struct AnalyzedWord {
    term_indices: Vec<usize>,
    is_stop_word: bool,
}

impl KeywordIndex {
    pub fn new(tools: &[Tool]) -> Self {
        let texts: Vec<_> = tools.iter().map(extract_fields).collect();
        let mut postings = IndexMap::<Term, Vec<(usize, f32)>>::new();
        let (mut word_indices, mut words) = (HashMap::new(), Vec::<AnalyzedWord>::new());
        let mut documents = Vec::with_capacity(tools.len());
        for fields in &texts {
            let mut document: [Vec<usize>; FIELD_WEIGHTS.len()] = Default::default();
            for (field, text) in fields.iter().enumerate() {
                for word in split_words(truncate_text(text, MAX_FIELD_BYTES)) {
                    let word_index = *word_indices.entry(word).or_insert_with(|| {
                        words.push(analyze_word(word, &mut postings));
                        words.len() - 1
                    });
                    if field == NAME_FIELD || !words[word_index].is_stop_word {
                        document[field].push(word_index);
                    }
                }
            }
            documents.push(document);
        }

        for (field, weight) in FIELD_WEIGHTS.into_iter().enumerate() {
            let lengths = documents.iter().map(|document| document[field].len());
            let mean_length = (lengths.sum::<usize>() as f32 / tools.len() as f32).max(1.0);
            for (tool_index, document) in documents.iter().enumerate() {
                let relative_length = document[field].len() as f32 / mean_length;
                let frequency =
                    weight / (1.0 - LENGTH_NORMALIZATION + LENGTH_NORMALIZATION * relative_length);
                for &word_index in &document[field] {
                    for &term_index in &words[word_index].term_indices {
                        postings[term_index].push((tool_index, frequency));
                    }
                }
            }
        }
        for entries in postings.values_mut() {
            entries.sort_by_key(|(tool_index, _)| *tool_index);
            entries.dedup_by(|next, first| {
                let is_same_tool = next.0 == first.0;
                first.1 += if is_same_tool { next.1 } else { 0.0 };
                is_same_tool
            });
            entries.shrink_to_fit();
        }
        Self { postings, tool_count: tools.len() }
    }

    /// Returns each tool's score, which is zero if it has no term of `query`.
    pub fn score_tools(&self, query: &str) -> Vec<f32> {
        // A fixed order of summation makes the ranking reproducible.
        let mut weights = BTreeMap::<Term, f32>::new();
        for terms in split_words(query).into_iter().map(extract_terms) {
            let ngram_count = terms.len() - 1;
            for term in terms {
                let weight = term.compute_weight(ngram_count);
                weights.entry(term).and_modify(|max| *max = max.max(weight)).or_insert(weight);
            }
        }
        let mut scores = vec![0.0; self.tool_count];
        for (term, weight) in &weights {
            let Some(entries) = self.postings.get(term) else { continue };
            let match_count = entries.len() as f32;
            let inverse_document_frequency =
                ((self.tool_count as f32 - match_count + 0.5) / (match_count + 0.5)).ln_1p();
            for &(tool_index, frequency) in entries {
                scores[tool_index] +=
                    weight * inverse_document_frequency * frequency / (frequency + SATURATION);
            }
        }
        scores
    }
}

fn analyze_word(word: &str, postings: &mut IndexMap<Term, Vec<(usize, f32)>>) -> AnalyzedWord {
    let terms = extract_terms(word);
    let is_stop_word = matches!(terms[..], [Term::StopWord(_)]);
    let term_indices = terms.into_iter().map(|term| {
        let entry = postings.entry(term);
        let index = entry.index();
        entry.or_default();
        index
    });
    AnalyzedWord { term_indices: term_indices.collect(), is_stop_word }
}

/// Returns the texts of `tool`, in the order of [`FIELD_WEIGHTS`].
fn extract_fields(tool: &Tool) -> [String; FIELD_WEIGHTS.len()] {
    let definition = tool.definition();
    let properties: IndexMap<String, Json> =
        definition.input_schema.get("properties").unwrap_or_default();
    let argument_descriptions: Vec<String> =
        properties.values().filter_map(|schema| schema.get("description")).collect();
    let title = Some(definition.display_name()).filter(|title| *title != tool.name());
    [
        tool.name().to_owned(),
        title.unwrap_or_default().to_owned(),
        tool.server().unwrap_or_default().to_owned(),
        definition.description.clone().unwrap_or_default(),
        properties.into_keys().collect::<Vec<_>>().join(" "),
        argument_descriptions.join(" "),
    ]
}
