//! Builds XLA programs from a few lines of description. Names stand in for ids.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::proto;

pub type Computation = proto::Computation;

pub struct Op(pub proto::Instruction);

/// It needs more than 32 bits, as real ids do.
pub fn id(name: &str) -> i64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    (hasher.finish() >> 2) as i64
}

/// `f32[2,3]`, or a tuple of several with spaces between them.
pub fn shape(text: &str) -> proto::Shape {
    if text.contains(' ') {
        return proto::Shape {
            element_type: 13,
            tuple_shapes: text.split(' ').map(shape).collect(),
            ..Default::default()
        };
    }
    let (name, sizes) = text.trim_end_matches(']').split_once('[').unwrap();
    let types = [("pred", 1), ("s8", 2), ("s32", 4), ("u8", 6), ("f32", 11), ("bf16", 16), ("newer", 99)];
    let dimensions: Vec<_> = sizes.split_terminator(',').map(|size| size.parse().unwrap()).collect();
    let layout = proto::Layout { minor_to_major: (0..dimensions.len() as i64).rev().collect(), ..Default::default() };
    let element_type = types.iter().find(|known| known.0 == name).unwrap().1;
    proto::Shape { element_type, dimensions, layout: Some(layout), ..Default::default() }
}

pub fn op(name: &str, opcode: &str, result: &str, operands: &[&str]) -> Op {
    Op(proto::Instruction {
        name: name.into(),
        opcode: opcode.into(),
        shape: Some(shape(result)),
        id: id(name),
        operand_ids: operands.iter().map(|name| id(name)).collect(),
        ..Default::default()
    })
}

pub fn parameter(name: &str, number: i64, result: &str) -> Op {
    op(name, "parameter", result, &[]).with(|op| op.parameter_number = number)
}

pub fn fusion(name: &str, result: &str, operands: &[&str], inner: &str) -> Op {
    op(name, "fusion", result, operands).calling(&[inner]).with(|op| op.fusion_kind = "kLoop".into())
}

/// A product of two matrices.
pub fn dot(name: &str, result: &str, operands: &[&str]) -> Op {
    let axes = proto::DotAxes { left_contracting: vec![1], right_contracting: vec![0], ..Default::default() };
    op(name, "dot", result, operands).with(|op| op.dot = Some(axes))
}

pub fn custom_call(name: &str, target: &str, result: &str, operands: &[&str], config: &str) -> Op {
    op(name, "custom-call", result, operands)
        .with(|op| (op.custom_call_target, op.backend_config) = (target.into(), config.into()))
}

impl Op {
    pub fn with(mut self, change: impl FnOnce(&mut proto::Instruction)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn calling(self, computations: &[&str]) -> Self {
        self.with(|op| op.callee_ids = computations.iter().map(|name| id(name)).collect())
    }

    pub fn from(self, op_name: &str, file: &str, source_line: i32) -> Self {
        let origin =
            proto::Origin { op_name: op_name.into(), source_file: file.into(), source_line, ..Default::default() };
        self.with(|op| op.origin = Some(origin))
    }
}

/// The last op is the root.
pub fn computation(name: &str, ops: impl IntoIterator<Item = Op>) -> Computation {
    let instructions: Vec<_> = ops.into_iter().map(|op| op.0).collect();
    Computation {
        name: name.into(),
        id: id(name),
        root_id: instructions.last().map_or(0, |root| root.id),
        instructions,
    }
}

/// The last computation is the entry.
pub fn program(computations: impl IntoIterator<Item = Computation>) -> proto::Program {
    let computations: Vec<_> = computations.into_iter().collect();
    let entry_id = computations.last().map_or(0, |entry| entry.id);
    let module = proto::Module { name: "jit_f".into(), computations, entry_id, ..Default::default() };
    proto::Program { module: Some(module), buffers: None }
}

/// Parameters, temporary buffers with their sizes, and a trace written as `+made -freed =sharer:shared`.
pub fn assignment(parameters: &[(&str, u64)], temporaries: &[(&str, u64)], trace: &str) -> proto::BufferAssignment {
    let buffer = |&(name, size): &(&str, u64)| {
        let definition = Some(proto::Definition { instruction_id: id(name), ..Default::default() });
        proto::Buffer { id: id(name), size, definition }
    };
    let allocation = |(members, index): (&[(&str, u64)], i64)| proto::Allocation {
        index,
        size: members.iter().map(|member| member.1).sum(),
        is_parameter: index < parameters.len() as i64,
        placements: members.iter().map(|member| proto::Placement { buffer_id: id(member.0), offset: 0 }).collect(),
        ..Default::default()
    };
    let event = |word: &str| {
        let (name, shared) = word[1..].split_once(':').unwrap_or((&word[1..], ""));
        let kind = "+-=".find(&word[..1]).unwrap() as i32;
        proto::HeapEvent { kind, buffer_id: id(name), instruction_name: name.into(), shared_id: id(shared) }
    };
    proto::BufferAssignment {
        buffers: parameters.iter().chain(temporaries).map(buffer).collect(),
        allocations: parameters.chunks(1).chain([temporaries]).zip(0..).map(allocation).collect(),
        traces: vec![proto::HeapTrace { events: trace.split_whitespace().map(event).collect() }],
    }
}
