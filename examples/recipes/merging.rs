//! Several processes' traces as one.

use serde_json::{Value, json};

pub fn merge(traces: &[Value]) -> Option<Value> {
    let base = |trace: &Value| trace["baseTimeNanoseconds"].as_u64();
    let first = traces.iter().map(base).min()??;
    let mut merged = Vec::new();
    for (rank, trace) in (0..).zip(traces) {
        let later_us = (base(trace)? - first) as f64 / 1e3;
        for mut event in trace["traceEvents"].as_array()?.clone() {
            for (key, step) in [("pid", 2), ("tid", 1 << 20), ("id", 1 << 32)] {
                if let Some(number) = event[key].as_u64() {
                    event[key] = json!(number + rank * step);
                }
            }
            if let Some(ts) = event["ts"].as_f64() {
                event["ts"] = json!(ts + later_us);
            }
            merged.push(event);
        }
    }
    Some(json!({"baseTimeNanoseconds": first, "displayTimeUnit": "ns", "traceEvents": merged}))
}
