//! Validation against an untrusted schema. The work is bounded, because validation cannot be
//! interrupted and a stack overflow aborts the process.

use jsonschema::Validator;
use mcp_core::__private::parse_value;
use serde_json::Value;

/// Keywords that apply another schema to the same value, and so recurse without descending into it.
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
const UNIONS: [&str; 2] = ["anyOf", "oneOf"];
const OTHER_APPLICATORS: [&str; 5] = ["allOf", "not", "if", "dependentSchemas", "dependencies"];

/// Compiling a chain of references takes quadratic time, and these keywords traverse the chain
/// again.
const UNEVALUATED: [&str; 2] = ["unevaluatedProperties", "unevaluatedItems"];
const MAX_SCHEMA_APPLICATORS: usize = 2_000;
const MAX_APPLICATORS_WITH_UNEVALUATED: usize = 200;
/// Stack bytes per step (one schema applied inside another). Several times what a debug build
/// needs.
const STEP_BYTES: usize = 8 << 10;
const MAX_INLINE_STEPS: usize = 128;
/// Allows a stack of 256 MiB of address space. Only a malicious schema uses much of it.
const MAX_STEPS: usize = 32_768;

/// A compiled schema.
#[derive(Debug)]
pub struct OutputSchema {
    validator: Validator,
    /// Upper bound on the applicators in one reference chain, or zero if the schema has no
    /// references.
    applicator_count: usize,
    /// Whether detailed errors are safe to compute. A union's error contains the errors of all its
    /// branches, which references make exponential.
    has_detailed_errors: bool,
}

impl OutputSchema {
    /// Compiles `schema`, or returns why it is invalid or too complex.
    pub fn compile(schema: &str) -> Result<Self, String> {
        let schema = parse_value(schema).map_err(|cause| cause.to_string())?;
        let (references, unions) =
            (count_keywords(&schema, &REFERENCES), count_keywords(&schema, &UNIONS));
        let applicator_count = match references {
            0 => 0,
            _ => references + unions + count_keywords(&schema, &OTHER_APPLICATORS),
        };
        let limit = if count_keywords(&schema, &UNEVALUATED) == 0 {
            MAX_SCHEMA_APPLICATORS
        } else {
            MAX_APPLICATORS_WITH_UNEVALUATED
        };
        if applicator_count > limit {
            return Err(format!(
                "the schema has {applicator_count} references and combinators; the limit is {limit}"
            ));
        }
        let validator = run_with_stack(4 * applicator_count, || {
            // Another crate in the build may turn on jsonschema's fetching of files and URLs.
            let options = jsonschema::options().offline();
            options.should_validate_formats(false).build(&schema).map_err(|cause| cause.to_string())
        })??;
        Ok(Self {
            validator,
            applicator_count,
            has_detailed_errors: references == 0 || unions == 0,
        })
    }

    /// Returns the validation error for `value`, if any, or `Err` if validation could not run.
    pub fn find_error(&self, value: &Value) -> Result<Option<String>, String> {
        // The validator detects cycles, so each applicator is evaluated at most once per nesting
        // level.
        let steps = if self.applicator_count == 0 {
            0
        } else {
            self.applicator_count * measure_nesting_depth(value)
        };
        run_with_stack(steps, || {
            if !self.has_detailed_errors {
                let error =
                    "no error path is available, because the schema has both references and unions";
                return (!self.validator.is_valid(value)).then(|| error.to_owned());
            }
            let error = self.validator.validate(value).err()?;
            Some(format!("at `{}`, {}", error.instance_path(), error.masked()))
        })
    }
}

/// Runs `operation` with enough stack for `steps`, on a new thread if `steps` exceeds
/// `MAX_INLINE_STEPS`.
fn run_with_stack<T: Send>(
    steps: usize,
    operation: impl FnOnce() -> T + Send,
) -> Result<T, String> {
    if steps <= MAX_INLINE_STEPS {
        return Ok(operation());
    }
    if steps > MAX_STEPS {
        return Err(format!(
            "the schema's references and the result's depth need {steps} validation steps; the limit is {MAX_STEPS}"
        ));
    }
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size((steps + MAX_INLINE_STEPS) * STEP_BYTES);
        let handle = thread.spawn_scoped(scope, operation).map_err(|cause| cause.to_string())?;
        handle.join().map_err(|_| "the validator panicked".to_owned())
    })
}

/// Counts the occurrences of `keywords` as object keys in `value`, recursively.
fn count_keywords(value: &Value, keywords: &[&str]) -> usize {
    let direct_count = keywords.iter().filter(|keyword| value.get(keyword).is_some()).count();
    direct_count + children(value).map(|child| count_keywords(child, keywords)).sum::<usize>()
}

fn measure_nesting_depth(value: &Value) -> usize {
    1 + children(value).map(measure_nesting_depth).max().unwrap_or(0)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten())
}
