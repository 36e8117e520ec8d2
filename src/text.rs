//! Helpers for what people type.

/// A hint that names the nearest of the known words, or else all of them.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let (typed, known): (_, Vec<_>) = (typed.to_lowercase(), known.into_iter().collect());
    let distances = known.iter().map(|word| (strsim::damerau_levenshtein(&typed, word), word));
    match distances.min().filter(|(distance, word)| *distance <= word.len().div_ceil(4)) {
        Some((_, nearest)) => format!("did you mean '{nearest}'?"),
        None => format!("choose from {}", known.join(", ")),
    }
}

/// Reads `512KiB`, `1.5GB`, `2g` or a bare number of bytes.
pub fn parse_size(typed: &str) -> Result<usize, String> {
    let (number, unit) = typed.split_at(typed.find(char::is_alphabetic).unwrap_or(typed.len()));
    let unit = unit.trim().to_lowercase();
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix)).map(|at| at as i32 + 1);
    let factor = match power.map(|power| (power, &unit[1..])) {
        None if matches!(&*unit, "" | "b") => Some(1.0),
        Some((power, "" | "i" | "ib")) => Some(1024_f64.powi(power)),
        Some((power, "b")) => Some(1000_f64.powi(power)),
        _ => None,
    };
    let size = number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
    size.filter(|size| *size >= 1.0)
        .map(|size| size as usize)
        .ok_or(format!("'{typed}' is not a size such as 512MiB or 2GB"))
}

/// Reads `1.5s`, `200ms` or `30us` as picoseconds.
pub fn parse_duration(typed: &str) -> Result<i128, String> {
    let (number, unit) = typed.split_at(typed.find(char::is_alphabetic).unwrap_or(typed.len()));
    let units = [("s", 1e12), ("ms", 1e9), ("us", 1e6), ("µs", 1e6), ("ns", 1e3), ("ps", 1.0)];
    let number = number.trim().parse::<f64>().ok();
    let factor = units.into_iter().find(|(name, _)| *name == unit.trim()).map(|(_, factor)| factor);
    let time = number
        .zip(factor)
        .map(|(number, factor)| (number * factor).round() as i128)
        .or(number.filter(|zero| *zero == 0.0).map(|_| 0));
    time.ok_or(format!("'{typed}' is not a time such as 1.5s, 200ms or 30us"))
}

/// A regular expression with at least one named group.
pub fn parse_naming_pattern(typed: &str) -> Result<regex_lite::Regex, String> {
    let pattern = regex_lite::Regex::new(typed).map_err(|error| format!("not a regular expression: {error}"))?;
    let has_names = pattern.capture_names().any(|name| name.is_some());
    has_names.then_some(pattern).ok_or("it needs a named group, as in runs/(?<job>[^/]+)/".into())
}

/// The text of a file as an editor saved it: UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // What is not UTF-8 is taken as Latin-1.
        _ => str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), str::to_owned),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        let sizes = ["1GiB", "1.5 kb", "2m", "4096"].map(|typed| parse_size(typed).unwrap());
        assert_eq!(sizes, [1 << 30, 1500, 2 << 20, 4096]);
        assert!(["", "-1G", "0", "GiB", "1 parsec", "1é"].iter().all(|typed| parse_size(typed).is_err()));
    }

    #[test]
    fn encodings_and_line_ends() {
        for saved in [&b"\xef\xbb\xbf\xc3\xa9\r\n"[..], b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\r", b"\xe9\n"] {
            assert_eq!(decode(saved), "é\n");
        }
    }
}
