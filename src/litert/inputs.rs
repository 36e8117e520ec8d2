//! Matches the `--input_layer` flags with a model's inputs, and makes their values.

use std::io::Read;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::api::{MAX_RANK, Tensor};
use super::element::{Element, Kind};
use super::request::Layers;
use crate::error::{Error, Result};
use crate::text::suggest;

/// The runtime counts a tensor's elements, and the offsets of its strings, in 32 bits.
const MOST_BYTES: usize = i32::MAX as usize;
const RANDOM_TEXT_BYTES: usize = 60;

pub struct Input {
    pub tensor: Tensor,
    pub element: Element,
    pub is_resized: bool,
    range: Option<[f64; 2]>,
    file: Option<PathBuf>,
}

/// `tensors` have the model's own shapes.
pub fn plan(tensors: Vec<Tensor>, layers: &Layers) -> Result<Vec<Input>> {
    let mut inputs = tensors.into_iter().map(Input::new).collect::<Result<Vec<_>>>()?;
    let mut named = Vec::new();
    for (position, name) in layers.names.iter().enumerate() {
        let index = find(&inputs, name, "--input_layer")?;
        if named.contains(&index) {
            return Err(Error::Usage(format!("--input_layer names '{name}' twice; name each input once")));
        }
        named.push(index);
        layers.shapes.get(position).map_or(Ok(()), |shape| inputs[index].set_shape(shape))?;
    }
    for range in &layers.ranges {
        let index = find(&inputs, &range.name, "--input_layer_value_range")?;
        inputs[index].set_range(range.ends)?;
    }
    for typed in &layers.files {
        let (index, path) = split_file(&inputs, typed)?;
        inputs[index].expect_no_values()?;
        inputs[index].file = Some(path);
    }
    inputs.iter().try_for_each(Input::check_size).map(|()| inputs)
}

fn find(inputs: &[Input], name: &str, flag: &str) -> Result<usize> {
    let by_inner_name = || inputs.iter().position(|input| input.tensor.inner_name == name);
    inputs.iter().position(|input| input.tensor.name == name).or_else(by_inner_name).ok_or_else(|| {
        let hint = suggest(name, inputs.iter().map(|input| &*input.tensor.name));
        Error::Usage(format!("{flag} names '{name}', and the model has no such input; {hint}"))
    })
}

/// `benchmark_model` wants a colon in a name or a path doubled. Here it may be either.
fn split_file(inputs: &[Input], typed: &str) -> Result<(usize, PathBuf)> {
    let plain = typed.replace("::", ":");
    let names = inputs.iter().flat_map(|input| [&input.tensor.name, &input.tensor.inner_name]);
    let splits = names.filter_map(|name| Some((&**name, plain.strip_prefix(name)?.strip_prefix(':')?)));
    let Some((name, path)) = splits.max_by_key(|(name, _)| name.len()).or(plain.split_once(':')) else {
        return Err(Error::Usage(format!("--input_layer_value_files has '{typed}'; write it as NAME:PATH")));
    };
    Ok((find(inputs, name, "--input_layer_value_files")?, path.into()))
}

/// As in `a float32[1,8]`.
pub fn describe(tensor: &Tensor) -> String {
    let sizes: Vec<_> = tensor.shape.iter().map(i32::to_string).collect();
    let element = Element::of(tensor.element).map_or("unknown", |element| element.name);
    format!("{} {element}[{}]", tensor.name, sizes.join(","))
}

pub fn element_count(tensor: &Tensor) -> usize {
    tensor.shape.iter().fold(1, |count, size| count.saturating_mul(usize::try_from(*size).unwrap_or(0)))
}

impl Input {
    fn new(tensor: Tensor) -> Result<Self> {
        let element = Element::of(tensor.element).ok_or_else(|| {
            let advice = "convert the model with plain tensors as its inputs";
            Error::Failed(format!("the input '{}' is a resource or of an unknown type; {advice}", tensor.name))
        })?;
        Ok(Self { tensor, element, is_resized: false, range: None, file: None })
    }

    fn mistake(&self, cause: std::fmt::Arguments) -> Error {
        Error::Usage(format!("the input {} {cause}", describe(&self.tensor)))
    }

    fn set_shape(&mut self, shape: &[i32]) -> Result<()> {
        let (given, rank) = (shape.len(), self.tensor.shape.len());
        // An input of unknown rank looks like a scalar, so there only the runtime can judge.
        if given > MAX_RANK || (given != rank && rank > 0) {
            return Err(self.mistake(format_args!("has rank {rank}, and --input_layer_shape gives it rank {given}")));
        }
        self.is_resized = shape != self.tensor.shape;
        self.tensor.shape = shape.into();
        Ok(())
    }

    fn expect_no_values(&self) -> Result<()> {
        match self.range.is_some() || self.file.is_some() {
            true => Err(self.mistake(format_args!("is given values twice; give it one range or one file"))),
            false => Ok(()),
        }
    }

    fn set_range(&mut self, [low, high]: [f64; 2]) -> Result<()> {
        self.expect_no_values()?;
        let Some([least, most]) = self.element.limits() else {
            return Err(self.mistake(format_args!("takes no range; use --input_layer_value_files")));
        };
        if self.element.is_whole() && (low < least || high > most || low.fract() != 0.0 || high.fract() != 0.0) {
            return Err(self.mistake(format_args!("holds whole numbers from {least} to {most}; give a range of those")));
        } else if low < least || high > most {
            return Err(self.mistake(format_args!("holds numbers up to {most:e}; give a narrower range")));
        }
        self.range = Some([low, high]);
        Ok(())
    }

    fn check_size(&self) -> Result<()> {
        let count = element_count(&self.tensor);
        let text_bytes = if self.element.kind == Kind::Text { count.saturating_mul(RANDOM_TEXT_BYTES + 4) } else { 0 };
        match self.element.bytes(count).max(count).max(text_bytes) {
            ..=MOST_BYTES => Ok(()),
            _ => Err(self.mistake(format_args!("would take 2 GiB or more; give it a smaller shape"))),
        }
    }

    /// Random values depend only on the input's name, type, shape and range.
    pub fn values(&self) -> Result<Vec<u8>> {
        let (count, seed, mut drawn) = (element_count(&self.tensor), xxh3_64(self.tensor.name.as_bytes()), 0_u64);
        let mut uniform = || {
            drawn += 1;
            (xxh3_64_with_seed(&drawn.to_le_bytes(), seed) >> 11) as f64 / (1_u64 << 53) as f64
        };
        match (&self.file, self.element.kind) {
            (Some(path), _) => self.read(path),
            (None, Kind::Opaque) => Err(self.mistake(format_args!("needs a file in --input_layer_value_files"))),
            (None, Kind::Text) => {
                let mut letter = |at| if at % 6 == 5 { b' ' } else { b'a' + (26.0 * uniform()) as u8 };
                let letters: Vec<_> = (0..count * RANDOM_TEXT_BYTES).map(&mut letter).collect();
                Ok(pack_texts(&letters.chunks(RANDOM_TEXT_BYTES).collect::<Vec<_>>()))
            }
            (None, _) => Ok(self.element.random(count, self.range.unwrap_or(self.element.usual_range()), &mut uniform)),
        }
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let (count, is_text, name) = (element_count(&self.tensor), self.element.kind == Kind::Text, path.display());
        let (wanted, mut bytes) = (if is_text { MOST_BYTES / 2 } else { self.element.bytes(count) }, Vec::new());
        // A sweep reads it once for each setting, and the worker's standard input is not the user's.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(self.mistake(format_args!("needs a plain file, and {name} is none; save the values in one")));
        }
        let read = std::fs::File::open(path).and_then(|file| file.take(wanted as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::Usage(format!("cannot read {name}: {error}; check the path")))?;
        if bytes.len() > wanted || (!is_text && bytes.len() < wanted) {
            let size = path.metadata().map_or(0, |metadata| metadata.len()).max(bytes.len() as u64);
            let advice = match bytes.starts_with(b"\x93NUMPY") {
                true => "it is a .npy file, so save the array with tofile() instead",
                false => "give the raw values, as NumPy's tofile() writes them",
            };
            let limit = if is_text { "at most " } else { "" };
            return Err(self.mistake(format_args!("takes {limit}{wanted} bytes, and {name} has {size}; {advice}")));
        } else if !is_text {
            return Ok(bytes);
        }
        let texts: Vec<_> = match path.extension().is_some_and(|extension| extension == "pb") {
            true => vec![&*bytes],
            false => bytes.strip_suffix(&[0]).unwrap_or(&bytes).split(|byte| *byte == 0).take(count + 1).collect(),
        };
        match texts.len() == count {
            true => Ok(pack_texts(&texts)),
            false => Err(self
                .mistake(format_args!("takes {count} strings; put that many in {name}, with a zero byte after each"))),
        }
    }
}

/// As the runtime keeps strings: their number, the offset of each and of the end, and then their bytes.
fn pack_texts(texts: &[&[u8]]) -> Vec<u8> {
    let mut offset = 4 * (texts.len() + 2);
    let mut header = vec![texts.len(), offset];
    for text in texts {
        offset += text.len();
        header.push(offset);
    }
    header.into_iter().flat_map(|number| (number as u32).to_le_bytes()).chain(texts.concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(name: &str, element: i32, shape: &[i32]) -> Tensor {
        Tensor { name: name.into(), inner_name: format!("{name}:0"), element, shape: shape.into(), identity: 0 }
    }

    #[test]
    fn a_file_is_split_from_its_name_with_or_without_doubled_colons() {
        let inputs = plan(vec![tensor("a", 1, &[1]), tensor("b", 1, &[1])], &Layers::default()).unwrap();
        for typed in [r"b:C:\x", r"b:0:C:\x", r"b::0:C::\x"] {
            assert_eq!(split_file(&inputs, typed).unwrap(), (1, r"C:\x".into()));
        }
    }

    #[test]
    fn strings_are_read_up_to_each_zero_byte() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let layers = Layers { files: vec![format!("a:{}", file.path().display())], ..Layers::default() };
        let values = |content: &[u8]| {
            std::fs::write(file.path(), content).unwrap();
            plan(vec![tensor("a", 5, &[2])], &layers).unwrap()[0].values().ok()
        };
        let packed = [2, 0, 0, 0, 16, 0, 0, 0, 18, 0, 0, 0, 19, 0, 0, 0, b'h', b'i', b'!'].to_vec();
        assert_eq!([values(b"hi\0!\0"), values(b"hi\0!")], [Some(packed.clone()), Some(packed)]);
        assert_eq!([values(b"hi"), values(b"a\0b\0c")], [None, None]);
    }
}
