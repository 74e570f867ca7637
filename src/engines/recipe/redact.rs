//! Keeping secrets out of the log. A command may print what it was given, escaped or cut short.

use super::HIDDEN;

/// This many characters in a row give a secret away, and this many digits a key.
const OF_A_SECRET: usize = 4;
const OF_A_KEY: usize = 16;

/// Hides each word that has a part of one of `secrets`, or of a key.
pub(super) fn redact(text: &str, secrets: &[&str]) -> String {
    let pieces = secrets.iter().flat_map(|secret| secret.split_whitespace());
    let parts: Vec<String> = pieces.flat_map(parts).collect();
    let reveals_secret = |word: &str| {
        parts.iter().any(|part| word.contains(part))
            || word.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= OF_A_KEY)
    };
    let words =
        text.split_whitespace().map(|word| if reveals_secret(word) { HIDDEN } else { word });
    words.collect::<Vec<_>>().join(" ")
}

fn parts(piece: &str) -> Vec<String> {
    let characters: Vec<char> = piece.chars().collect();
    characters.windows(OF_A_SECRET.min(characters.len())).map(String::from_iter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_escaped_and_cut() {
        let said =
            r#"bad login "hunter\"two" as hunter%22two or hunt… for x=yz 0123456789abcdef01"#;
        let hidden = "bad login HIDDEN as HIDDEN or HIDDEN for HIDDEN HIDDEN";
        assert_eq!(redact(said, &["hunter\"two", "yz", ""]), hidden);
    }
}
