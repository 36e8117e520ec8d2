//! A program as a TensorFlow `GraphDef`, for TensorBoard's graph view. That folds nodes by the slashes in their names.

use foldhash::HashMap;
use prost::Message;

use super::{MAX_NESTING, Scope, View};
use crate::hlo::program::{Instruction, Role};
use crate::hlo::shape::Shape;
use crate::hlo::text::Style;
use proto::value::Kind;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/graph.rs"));
}

impl View<'_> {
    /// In pieces of one node each, callees first. Together they are one message.
    pub fn graphdef(&self) -> impl Iterator<Item = Vec<u8>> {
        let (program, names) = (self.program, self.node_names());
        let all = program
            .callees_first
            .iter()
            .flat_map(|computation| program.computations[*computation].instructions.clone());
        all.filter_map(move |at| {
            let (op, name) = (&program.instructions[at], names[at].clone()?);
            let roots = op.callees.iter().filter_map(|callee| names[program.computations[*callee].root].as_ref());
            let inputs = op
                .operands
                .iter()
                .filter_map(|operand| names[*operand].clone())
                .chain(roots.map(|root| format!("^{root}")));
            let node =
                proto::Node { name, op: op_type(op), inputs: inputs.collect(), attributes: self.node_attributes(at) };
            Some(proto::Graph { nodes: vec![node] }.encode_to_vec())
        })
    }

    /// For each instruction that is in the scope, or is called from it.
    fn node_names(&self) -> Vec<Option<String>> {
        let program = self.program;
        let mut names: Vec<Option<String>> = vec![None; program.instructions.len()];
        let mut is_called: Vec<_> = program
            .computations
            .iter()
            .map(|computation| matches!(self.scope, Scope::Program) && computation.caller.is_none())
            .collect();
        let (mut nesting, mut repeats) = (vec![0; program.computations.len()], HashMap::<String, usize>::default());
        for &at in program.callees_first.iter().rev() {
            let computation = &program.computations[at];
            let members = match is_called[at] {
                _ if at == self.computation() => self.chosen(),
                true => computation.instructions.clone().collect(),
                false => continue,
            };
            let fusion = computation.caller.filter(|_| computation.role == Role::Fused);
            let fusion = fusion.and_then(|fusion| {
                Some((names[fusion].clone()?, nesting[program.instructions[fusion].computation] + 1))
            });
            let (parent, depth) = fusion.filter(|(_, depth)| *depth <= MAX_NESTING).unzip();
            nesting[at] = depth.unwrap_or(0);
            for member in members {
                let op = &program.instructions[member];
                let scopes = op.origin.op_name.split('/').filter(|scope| !scope.is_empty());
                let scope = || Vec::from_iter([&*computation.name].into_iter().chain(scopes).map(name_part)).join("/");
                let number = if &*op.opcode == "parameter" { format!(".{}", op.number) } else { String::new() };
                let mut name = format!("{}/{}{number}", parent.clone().unwrap_or_else(scope), name_part(&op.name));
                while let Some(count) = repeats.get_mut(&name) {
                    *count += 1;
                    name = format!("{name}_{count}");
                }
                repeats.insert(name.clone(), 0);
                names[member] = Some(name);
                op.callees.iter().for_each(|callee| is_called[*callee] |= self.opens_fusions || op.fused().is_none());
            }
        }
        names
    }

    fn node_attributes(&self, at: usize) -> Vec<proto::Attribute> {
        let (program, op) = (self.program, &self.program.instructions[at]);
        let texts = [
            ("opcode", op.opcode.to_string()),
            ("type", op.shape.type_name().to_uppercase()),
            ("shape", op.shape.plain.clone()),
            ("layout", op.shape.layout.clone()),
            ("tf_op_type", op.origin.op_type.clone()),
            ("tf_op_name", op.origin.op_name.clone()),
            ("source", program.source(op).map(|frame| frame.to_string()).unwrap_or_default()),
            ("value", (&*op.opcode == "constant").then(|| program.constant_text(op)).flatten().unwrap_or_default()),
        ];
        // A comparison has a `type` of its own.
        let own = program
            .attributes(op, Style::default())
            .into_iter()
            .map(|(name, text)| (if name == "type" { "comparison_type" } else { name }, text));
        let texts = texts
            .into_iter()
            .chain(own)
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name, Kind::Text(text)));
        let outputs = if op.shape.is_tuple() { &op.shape.parts[..] } else { std::slice::from_ref(&*op.shape) };
        let shapes = Kind::Shapes(proto::Shapes { shapes: outputs.iter().map(tensor_shape).collect() });
        let time =
            self.times.get(&at).and_then(|time| Some(("total_ps", Kind::Number(time.total_ps.try_into().ok()?))));
        let attribute = |(name, kind): (&str, _)| proto::Attribute {
            name: name.into(),
            value: Some(proto::Value { kind: Some(kind) }),
        };
        texts.chain([("_output_shapes", shapes)]).chain(time).map(attribute).collect()
    }
}

fn tensor_shape(shape: &Shape) -> proto::Shape {
    let axes = shape.dimensions.iter().map(|size| proto::Axis { size: (*size).max(-1) }).collect();
    proto::Shape { axes, is_rank_unknown: shape.is_tuple() }
}

/// With only the characters that TensorFlow allows in a name.
fn name_part(text: &str) -> String {
    let allowed =
        |character: char| if character.is_ascii_alphanumeric() || "._-".contains(character) { character } else { '_' };
    let part: String = text.chars().filter(|character| *character != '%').map(allowed).collect();
    if part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '.') {
        part
    } else {
        format!(".{part}")
    }
}

/// As `HloGetTupleElement` and `HloFusionLoop`.
fn op_type(op: &Instruction) -> String {
    let words = op.opcode.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let opcode: String = words.map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect();
    format!(
        "Hlo{opcode}{}",
        op.fusion_kind.trim_start_matches('k').replace(|character: char| !character.is_ascii_alphanumeric(), "")
    )
}
