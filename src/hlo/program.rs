//! What a program says about each of its ops.

use foldhash::HashMap;
use prost::Message;

use super::fingerprint::fingerprint;
use super::{Collective, proto, shape};

pub struct Program {
    pub id: u64,
    pub name: String,
    pub fingerprint: u64,
    pub instructions: HashMap<String, Instruction>,
}

pub struct Instruction {
    pub category: String,
    /// As `name:type`. Empty if the compiler made the instruction up.
    pub framework_op: String,
    /// As `file:line`.
    pub source: Option<String>,
    pub deduplicated_name: Option<String>,
    /// Of a collective.
    pub operand_bytes: Option<u64>,
}

impl Program {
    pub fn decode(id: u64, bytes: &[u8]) -> Result<Self, String> {
        let module = proto::Program::decode(bytes).map_err(|error| error.to_string())?.module.unwrap_or_default();
        let fingerprint = fingerprint(bytes).map_err(|malformed| format!("{malformed:?}"))?;
        let frames = module.frame_index.unwrap_or_default();
        let instructions = module.computations.iter().flat_map(|computation| &computation.instructions);
        let shapes: HashMap<_, _> =
            instructions.clone().map(|instruction| (instruction.id, &instruction.shape[..])).collect();
        let no_origin = proto::Origin::default();
        let describe = |instruction: &proto::Instruction| {
            let origin = instruction.origin.as_ref().unwrap_or(&no_origin);
            let has_origin = !origin.op_name.is_empty();
            let add_operand =
                |sum: u64, id| sum.checked_add(shape::bytes(&proto::Shape::decode(*shapes.get(id)?).ok()?)?);
            let is_collective =
                Collective::of_hlo(&instruction.opcode).or(Collective::of_hlo(&instruction.name)).is_some();
            let described = Instruction {
                category: category(&instruction.opcode, &instruction.fusion_kind),
                framework_op: if has_origin { format!("{}:{}", origin.op_name, origin.op_type) } else { String::new() },
                source: source(origin, &frames),
                deduplicated_name: Some(origin.deduplicated_name.clone()).filter(|name| !name.is_empty()),
                operand_bytes: is_collective.then(|| instruction.operand_ids.iter().try_fold(0, add_operand)).flatten(),
            };
            (instruction.name.clone(), described)
        };
        Ok(Self { id, name: module.name.clone(), fingerprint, instructions: instructions.map(describe).collect() })
    }
}

fn source(origin: &proto::Origin, frames: &proto::FrameIndex) -> Option<String> {
    fn counted_from_one<T>(items: &[T], id: i32) -> Option<&T> {
        items.get(usize::try_from(id).ok()?.checked_sub(1)?)
    }
    if !origin.source_file.is_empty() {
        return Some(format!("{}:{}", origin.source_file, origin.source_line));
    }
    let location = counted_from_one(&frames.locations, counted_from_one(&frames.frames, origin.frame_id)?.location_id)?;
    Some(format!("{}:{}", counted_from_one(&frames.files, location.file_id)?, location.line))
}

fn category(opcode: &str, fusion_kind: &str) -> String {
    const ELEMENTWISE: &str = "abs acos acosh add and asin asinh atan2 atanh bitcast-convert cbrt ceil clamp compare \
        complex convert cosh cosine count-leading-zeros divide erf exponential exponential-minus-one floor imag \
        is-finite log log-plus-one logistic maximum minimum multiply negate not or popcnt power real reduce-precision \
        remainder round-nearest-afz round-nearest-even rsqrt select shift-left shift-right-arithmetic \
        shift-right-logical sign sine sinh sqrt stochastic-convert subtract tan tanh xor";
    match opcode {
        "fusion" if !fusion_kind.is_empty() => format!("{} fusion", fusion_kind.trim_start_matches('k').to_lowercase()),
        "copy" | "transpose" | "reshape" => "data formatting".into(),
        _ if ELEMENTWISE.split(' ').any(|name| name == opcode) => "non-fusion elementwise".into(),
        _ => opcode.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(opcode: &str, first_id: i64, source_file: &str) -> Program {
        let origin = proto::Origin { op_name: "a/b".into(), source_file: source_file.into(), ..Default::default() };
        let instruction = proto::Instruction {
            name: "op.1".into(),
            opcode: opcode.into(),
            fusion_kind: "kLoop".into(),
            id: first_id,
            origin: Some(origin),
            ..Default::default()
        };
        let computations = vec![proto::Computation { instructions: vec![instruction], ..Default::default() }];
        let module = Some(proto::Module { computations, ..Default::default() });
        Program::decode(1, &proto::Program { module }.encode_to_vec()).unwrap()
    }

    #[test]
    fn the_fingerprint_follows_the_computation_and_not_ids_or_paths() {
        assert_eq!(program("add", 1, "/a/x.py").fingerprint, program("add", 1 << 40, "/b/x.py").fingerprint);
        assert_ne!(program("add", 1, "/a/x.py").fingerprint, program("dot", 1, "/a/x.py").fingerprint);
    }

    #[test]
    fn categories() {
        let expected = [
            ("fusion", "loop fusion"),
            ("copy", "data formatting"),
            ("tanh", "non-fusion elementwise"),
            ("dot", "dot"),
        ];
        for (opcode, category) in expected {
            assert_eq!(program(opcode, 1, "").instructions["op.1"].category, category);
        }
    }
}
