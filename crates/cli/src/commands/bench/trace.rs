//! A profile in the JSON form of the Trace Event Format, which Perfetto opens.

use porcini::Profile;
use serde_json::json;

/// One run in which each step takes its median time.
pub fn trace(profile: &Profile) -> String {
    // Whole nanoseconds, so that no step's end is rounded past the next one's start.
    let events = profile.steps.iter().scan(0.0, |end, step| {
        let (start, time) = (*end, (step.seconds * 1e9).round());
        *end += time;
        Some(json!({
            "name": step.ops, "cat": step.kernel, "ph": "X", "ts": start / 1e3, "dur": time / 1e3, "pid": 1, "tid": 1,
            "args": {"node": &*step.name, "result": step.result, "flops": step.flops, "bytes": step.bytes},
        }))
    });
    json!({"traceEvents": Vec::from_iter(events), "displayTimeUnit": "ns"}).to_string()
}
