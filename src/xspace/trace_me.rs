//! Names of the form `name#key=value,key=value#`, which a recorder normally takes apart itself.

/// The name without its arguments, and the arguments.
pub fn split(full: &str) -> (&str, Vec<(&str, &str)>) {
    let Some((name, arguments)) = full.strip_suffix('#').and_then(|rest| rest.split_once('#')) else {
        return (full, Vec::new());
    };
    let (mut depth, mut quote) = (0_u32, None);
    let ends_argument = |character: char| {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => return character == ',' && depth == 0,
        }
        false
    };
    // One past the limit is enough for the caller to refuse the name.
    let pairs = arguments.split(ends_argument).take(super::limits::NAME_STATS.most as usize + 1);
    let pairs: Option<Vec<_>> = pairs.map(|pair| pair.split_once('=')).collect();
    pairs.map_or((full, Vec::new()), |pairs| (name, pairs))
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn commas_inside_brackets_and_quotes_do_not_split() {
        let arguments = vec![("shape", "(f32[2,3])"), ("note", "'a,b=c'"), ("id", "7")];
        assert_eq!(split("op#shape=(f32[2,3]),note='a,b=c',id=7#"), ("op", arguments));
    }

    #[test]
    fn other_names_stay_whole() {
        for name in ["Stream #7", "C#", "#", "a#b#", ""] {
            assert_eq!(split(name), (name, vec![]));
        }
    }
}
