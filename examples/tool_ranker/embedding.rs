//! A `ToolRanker` that combines an embedding model with keywords.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use mcp_stack::tools::{KeywordRanker, Snapshot, Tool, ToolError, ToolRanker};
use serde::Deserialize;
use serde_json::json;

const BATCH_SIZE: usize = 32;
/// The start of a description says what a tool does; the rest dilutes its embedding.
const MAX_DESCRIPTION_BYTES: usize = 300;
/// The constant of reciprocal rank fusion. It is small, so that the best hits of either ranking are
/// among the first five.
const RANK_OFFSET: f32 = 2.0;

type Embedding = Arc<[f32]>;

/// Ranks tools with an OpenAI-compatible `/v1/embeddings` endpoint.
pub struct EmbeddingRanker {
    url: String,
    model: String,
    /// The embeddings of the tools, by their text.
    cache: Mutex<HashMap<String, Embedding>>,
}

#[derive(Deserialize)]
struct EmbeddingResponse {
    data: Vec<EmbeddingEntry>,
}

#[derive(Deserialize)]
struct EmbeddingEntry {
    index: usize,
    embedding: Vec<f32>,
}

impl EmbeddingRanker {
    pub fn new(url: String, model: String) -> Self {
        Self { url, model, cache: Mutex::default() }
    }

    async fn fetch_embeddings(&self, texts: &[String]) -> Result<Vec<Embedding>, ToolError> {
        let (url, body) =
            (self.url.clone(), json!({"model": self.model, "input": texts}).to_string());
        let response = tokio::task::spawn_blocking(move || {
            let request =
                ureq::post(url).config().timeout_global(Some(Duration::from_secs(60))).build();
            request.content_type("application/json").send(body)?.body_mut().read_to_string()
        });
        let mut entries = serde_json::from_str::<EmbeddingResponse>(&response.await??)?.data;
        if entries.len() != texts.len() {
            return Err(
                format!("Received {} embeddings for {} texts", entries.len(), texts.len()).into()
            );
        }
        entries.sort_by_key(|entry| entry.index);
        Ok(entries.into_iter().map(|entry| normalize_vector(&entry.embedding)).collect())
    }

    async fn embed_tools(&self, tools: &Snapshot) -> Result<Vec<Embedding>, ToolError> {
        let texts: Vec<_> = tools.iter().map(describe_tool).collect();
        let is_missing = |text: &&String| !self.cache.lock().unwrap().contains_key(*text);
        let missing_texts: Vec<_> = texts.iter().filter(is_missing).cloned().collect();
        for batch in missing_texts.chunks(BATCH_SIZE) {
            let embeddings = self.fetch_embeddings(batch).await?;
            self.cache.lock().unwrap().extend(batch.iter().cloned().zip(embeddings));
        }
        let cache = self.cache.lock().unwrap();
        Ok(texts.iter().map(|text| cache[text].clone()).collect())
    }
}

impl ToolRanker for EmbeddingRanker {
    fn score_tools<'a>(
        &'a self,
        query: &'a str,
        tools: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<f32>, ToolError>> {
        Box::pin(async move {
            let query_embedding = self.fetch_embeddings(&[query.to_owned()]).await?.remove(0);
            let similarities: Vec<f32> = (self.embed_tools(tools).await?.iter())
                .map(|embedding| compute_dot_product(embedding, &query_embedding))
                .collect();
            let mut fused_scores = vec![0.0; tools.len()];
            for scores in [similarities, KeywordRanker.score_tools(query, tools).await?] {
                let mut indices: Vec<_> =
                    (0..scores.len()).filter(|index| scores[*index] > 0.0).collect();
                indices.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
                for (rank, index) in indices.into_iter().enumerate() {
                    fused_scores[index] += 1.0 / (RANK_OFFSET + rank as f32);
                }
            }
            Ok(fused_scores)
        })
    }
}

fn describe_tool(tool: &Tool) -> String {
    let name =
        format!("{} {}", tool.server().unwrap_or_default(), tool.name()).replace(['_', '-'], " ");
    let description = tool.definition().description.as_deref().unwrap_or_default().trim();
    format!("{name}: {}", &description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)])
}

fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn normalize_vector(vector: &[f32]) -> Embedding {
    let length = compute_dot_product(vector, vector).sqrt();
    vector.iter().map(|value| value / length).collect()
}
