//! Adds up the profiler's events by op.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::api::{Event, Node};
use crate::error::{Error, Result};

/// The size of the runtime's buffer, past which it drops events.
const MOST_EVENTS: usize = 512 * 1024;
const MICROSECOND: i64 = 1_000_000;

/// Of `LiteRtProfilerEventType`.
const SCOPE: i32 = 1;
const NODE: i32 = 2;
/// An op inside a delegate's node.
const INSIDE_DELEGATE: i32 = 4;
/// An op that a delegate reports in place of its node.
const FOR_DELEGATE: i32 = 8;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Op {
    pub subgraph: i64,
    pub node: i64,
    pub kind: String,
    pub op_type: String,
    pub name: Option<String>,
    pub calls: u64,
    pub total_ps: i64,
    pub self_ps: i64,
    pub min_ps: i64,
    pub max_ps: i64,
}

/// An event's kind, node and tag.
type Identity = (i32, i64, String);

#[derive(Default)]
pub struct Profile {
    nodes: Vec<Vec<Node>>,
    pub ops: Vec<Op>,
    /// Each part of a subgraph that a delegate took numbers its ops from 0, so the last of the key counts repeats.
    positions: HashMap<(i64, Identity, u32), usize>,
}

/// The latest invocation of a subgraph. The values are indices of calls.
#[derive(Default)]
struct Invocation {
    caller: Option<usize>,
    last_node: Option<usize>,
    repeats: HashMap<Identity, u32>,
}

struct Call {
    position: usize,
    elapsed_us: u64,
    self_us: u64,
}

impl Profile {
    pub fn new(nodes: Vec<Vec<Node>>) -> Self {
        Self { nodes, ..Self::default() }
    }

    /// Takes the events of one run, in the order in which they began, and returns its ops' time.
    pub fn add(&mut self, events: Vec<Event>) -> Result<i64> {
        if events.len() >= MOST_EVENTS {
            return Err(Error::Failed(format!("a run has more than the {MOST_EVENTS} events that the profiler keeps")));
        }
        let (mut calls, mut invocations) = (Vec::<Call>::new(), HashMap::<i64, Invocation>::new());
        // The nodes that may still be running, each with its end. XNNPACK's ops have no start, so they are placed by
        // the invocation of their subgraph.
        let mut open = Vec::<(usize, u64)>::new();
        for Event { tag, kind, start_us, elapsed_us, node, subgraph } in events {
            if kind == SCOPE && tag == "Invoke" {
                open.retain(|(_, end_us)| *end_us > start_us);
                invocations
                    .insert(subgraph, Invocation { caller: open.last().map(|open| open.0), ..Default::default() });
            }
            if ![NODE, INSIDE_DELEGATE, FOR_DELEGATE].contains(&kind) {
                continue;
            }
            let invocation = invocations.entry(subgraph).or_default();
            let delegate = invocation.last_node.filter(|_| kind == INSIDE_DELEGATE);
            if let Some(parent) = delegate.or(invocation.caller) {
                calls[parent].self_us = calls[parent].self_us.saturating_sub(elapsed_us);
            }
            if kind == NODE {
                invocation.last_node = Some(calls.len());
                open.push((calls.len(), start_us.saturating_add(elapsed_us)));
            }
            let identity = (kind, node, tag);
            let repeat = *invocation.repeats.entry(identity.clone()).and_modify(|count| *count += 1).or_default();
            calls.push(Call { position: self.position(subgraph, identity, repeat), elapsed_us, self_us: elapsed_us });
        }
        let in_ps = |us: u64| i64::try_from(us).unwrap_or(i64::MAX).saturating_mul(MICROSECOND);
        for call in &calls {
            let (op, self_ps) = (&mut self.ops[call.position], in_ps(call.self_us));
            op.calls += 1;
            op.total_ps = op.total_ps.saturating_add(in_ps(call.elapsed_us));
            op.self_ps = op.self_ps.saturating_add(self_ps);
            (op.min_ps, op.max_ps) = (op.min_ps.min(self_ps), op.max_ps.max(self_ps));
        }
        Ok(calls.iter().fold(0, |sum, call| in_ps(call.self_us).saturating_add(sum)))
    }

    fn position(&mut self, subgraph: i64, identity: Identity, repeat: u32) -> usize {
        *self.positions.entry((subgraph, identity, repeat)).or_insert_with_key(|(_, (kind, node, tag), _)| {
            let nodes = self.nodes.get(subgraph as usize).map_or(&[][..], Vec::as_slice);
            // The runtime adds nodes after the model's own: for delegates, and for the composites that it inlines.
            let is_inlined = || nodes.iter().any(|node| node.is_composite) && !tag.to_lowercase().contains("delegate");
            let (kind, name) = match nodes.get(*node as usize) {
                _ if *kind != NODE => ("delegate_op", None),
                Some(node) => ("op", Some(node.outputs.join(", ")).filter(|name| !name.is_empty())),
                None => (if is_inlined() { "op" } else { "delegate" }, None),
            };
            let (kind, op_type) = (kind.into(), tag.clone());
            self.ops.push(Op { subgraph, node: *node, kind, op_type, name, min_ps: i64::MAX, ..Op::default() });
            self.ops.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event is its tag, kind, subgraph, node, start and duration.
    fn profiled(events: &[(&str, i32, i64, i64, u64, u64)]) -> (i64, Vec<String>) {
        let node = Node { outputs: vec!["y".into()], ..Node::default() };
        let mut profile = Profile::new(vec![vec![node]; 3]);
        let event = |&(tag, kind, subgraph, node, start_us, elapsed_us): &(&str, _, _, _, _, _)| Event {
            tag: tag.into(),
            kind,
            start_us,
            elapsed_us,
            node,
            subgraph,
        };
        let sum = profile.add(events.iter().map(event).collect()).unwrap() / MICROSECOND;
        let line = |op: &Op| format!("{} {} {} {}", op.kind, op.op_type, op.calls, op.self_ps / MICROSECOND);
        (sum, profile.ops.iter().map(line).collect())
    }

    #[test]
    fn a_loop_keeps_only_the_time_outside_its_subgraphs() {
        let (sum, ops) = profiled(&[
            ("Invoke", SCOPE, 0, 0, 100, 100),
            ("WHILE", NODE, 0, 0, 101, 90),
            ("Invoke", SCOPE, 1, 0, 102, 5),
            ("LESS", NODE, 1, 0, 102, 5),
            ("Invoke", SCOPE, 2, 0, 107, 60),
            ("Multiply", FOR_DELEGATE, 2, 0, 0, 50),
            ("Invoke", 32, 2, -1, 0, 1 << 32),
            ("Invoke", SCOPE, 1, 0, 170, 5),
            ("LESS", NODE, 1, 0, 170, 5),
            ("Add", FOR_DELEGATE, 0, 0, 0, 7),
        ]);
        assert_eq!(ops, ["op WHILE 1 30", "op LESS 2 10", "delegate_op Multiply 1 50", "delegate_op Add 1 7"]);
        assert_eq!(sum, 97);
    }

    #[test]
    fn delegates_count_once_and_their_parts_stay_apart() {
        let (sum, ops) = profiled(&[
            ("Invoke", SCOPE, 0, 0, 100, 100),
            ("Add", FOR_DELEGATE, 0, 0, 0, 1),
            ("Gpu", NODE, 0, 1, 110, 50),
            ("conv", INSIDE_DELEGATE, 0, 0, 0, 45),
            ("Add", FOR_DELEGATE, 0, 0, 0, 2),
        ]);
        assert_eq!(ops, ["delegate_op Add 1 1", "delegate Gpu 1 5", "delegate_op conv 1 45", "delegate_op Add 1 2"]);
        assert_eq!(sum, 53);
    }
}
