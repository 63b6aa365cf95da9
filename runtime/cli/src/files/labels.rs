//! The names of a classifier's classes, one to a line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

use super::text;

/// What label files call a first class that stands for nothing.
const BACKGROUND: [&str; 6] = ["background", "dummy", "unlabeled", "none", "???", ""];

/// The most that a label file inside a model may unpack to, as a guard against zip bombs.
const MAX_PACKED_BYTES: u64 = 16 << 20;

/// The lines of a label file, not yet matched to a model.
pub struct Labels {
    lines: Vec<String>,
}

/// A name for each of a model's classes.
#[derive(Debug, PartialEq)]
pub struct Classes {
    /// Empty where the file names none.
    pub names: Vec<String>,
    /// The file is one name short, and is taken to lack the first class.
    pub assumes_background: bool,
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let labels = std::fs::read(path).map_err(Into::into).and_then(|bytes| Self::parse(&bytes));
        labels.with_context(|| format!("cannot read the labels in {}", path.display()))
    }

    /// Reads the file `name` from the zip archive that ends a TFLite model.
    pub fn unpack(model: &Path, name: &str) -> Result<Self> {
        let unpack = || {
            let (mut archive, mut content) =
                (ZipArchive::new(BufReader::new(File::open(model)?))?, Vec::new());
            archive.by_name(name)?.take(MAX_PACKED_BYTES + 1).read_to_end(&mut content)?;
            ensure!(
                content.len() as u64 <= MAX_PACKED_BYTES,
                "it is over {MAX_PACKED_BYTES} bytes"
            );
            Self::parse(&content)
        };
        unpack().with_context(|| {
            format!("cannot unpack `{name}` from {}, so add --labels FILE", model.display())
        })
    }

    fn parse(content: &[u8]) -> Result<Self> {
        let lines = text::lines(content).context("it is not UTF-8 text; save it as UTF-8")?;
        let mut lines = Vec::from_iter(lines.map(|line| line.trim().to_owned()));
        while lines.pop_if(|line| line.is_empty()).is_some() {}
        Ok(Self { lines })
    }

    /// How many lines name something.
    pub fn count(&self) -> usize {
        self.filled_lines().count()
    }

    /// Names `count` classes, if the file has that many, give or take a background class.
    pub fn for_classes(&self, count: usize) -> Option<Classes> {
        if let Some(mut names) = self.indexed(count) {
            // An indexed file may skip classes, so pad it. But a file that lacks only the last
            // class more likely omits the background class, which `fit` handles.
            if names.len() + 1 < count || self.count() < names.len() || has_background(&names) {
                names.resize(count.max(names.len()), String::new());
            }
            return fit(names, count);
        }
        // Blank lines count as classes only if that makes the count match.
        let filled = self.filled_lines().cloned().collect();
        fit(if self.lines.len() == count { self.lines.clone() } else { filled }, count)
    }

    fn filled_lines(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| !line.is_empty())
    }

    /// The names by index, if every line starts with a distinct index of at most `highest`.
    fn indexed(&self, highest: usize) -> Option<Vec<String>> {
        let is_separator = |c: char| c.is_whitespace() || ":,;.".contains(c);
        let mut entries = BTreeMap::new();
        for line in self.filled_lines() {
            let (index, name) = line.split_once(is_separator)?;
            let index = index.parse().ok().filter(|&index: &usize| index <= highest)?;
            // `0.5` and `1,000` are names, not an index and a name.
            let is_number =
                line.contains(['.', ',']) && line.replace(',', ".").parse::<f64>().is_ok();
            if is_number || entries.insert(index, name.trim_start_matches(is_separator)).is_some() {
                return None;
            }
        }
        let last = *entries.keys().next_back()?;
        Some((0..=last).map(|index| entries.get(&index).copied().unwrap_or("").into()).collect())
    }
}

fn has_background(names: &[String]) -> bool {
    let word = |name: &String| name.trim_matches('_').to_lowercase();
    names.first().is_some_and(|first| BACKGROUND.contains(&word(first).as_str()))
}

fn fit(mut names: Vec<String>, count: usize) -> Option<Classes> {
    let assumes_background =
        !names.is_empty() && names.len() + 1 == count && !has_background(&names);
    if assumes_background {
        names.insert(0, "background".into());
    } else if names.len() == count + 1 && has_background(&names) {
        names.remove(0);
    }
    (names.len() == count).then_some(Classes { names, assumes_background })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_files_to_three_classes() {
        let cases = [
            ("a\nb\nc\n", Some("a|b|c")),
            ("\u{feff}a\r\nb\r\nc\r\n\r\n\r\n", Some("a|b|c")),
            ("\na\n\nb\nc", Some("a|b|c")),
            ("a\rb\rc\r", Some("a|b|c")),
            ("a\n\nc", Some("a||c")),
            ("0 a\n1: b\n2\tc d", Some("a|b|c d")),
            ("2,c\n0,a\n1,b", Some("a|b|c")),
            ("1. a\n2. b\n3. c", Some("a|b|c")),
            ("0 a\n2 c", Some("a||c")),
            ("1 b\n2 c", Some("|b|c")),
            ("0 a\n1 b", Some("background|a|b")),
            ("0\n1\n2", Some("0|1|2")),
            ("0.5\n1.5\n2.5", Some("0.5|1.5|2.5")),
            ("1 cent\n2 cents\n5 cents", Some("1 cent|2 cents|5 cents")),
            ("__background__\na\nb\nc", Some("a|b|c")),
            ("a\nb", Some("background|a|b")),
            ("background\na", None),
            ("a\nb\nc\nd", None),
            ("a", None),
            ("", None),
        ];
        for (text, expected) in cases {
            let names = Labels::parse(text.as_bytes())
                .unwrap()
                .for_classes(3)
                .map(|classes| classes.names.join("|"));
            assert_eq!(names.as_deref(), expected, "{text:?}");
        }
    }
}
