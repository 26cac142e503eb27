//! A chart's `.helmignore`, as Helm reads it.

use glob::{MatchOptions, Pattern};

use crate::manifest::Rejection;
use crate::manifest::tree::{Files, inside, split, under};

pub(super) const FILE: &str = ".helmignore";
/// Helm adds this to every chart's rules.
const HIDDEN_TEMPLATES: &str = "templates/.?*";

pub(super) struct Rules(Vec<Rule>);

struct Rule {
    pattern: Pattern,
    /// Unlike in Git, it then ignores all that it does not match.
    is_negated: bool,
    only_folders: bool,
    /// A pattern with no slash is for a name at any depth.
    is_whole_path: bool,
}

/// The files of the chart in `folder` that Helm would package, by their paths inside it.
pub fn chart_files(files: &Files, folder: &str) -> Result<Files, Rejection> {
    let rules = Rules::of(files, folder)?;
    let is_ignored = |path: &str| {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        rules.ignore(path, false) || folders.any(|folder| rules.ignore(folder, true))
    };
    let kept = under(files, folder).filter(|(path, _)| !is_ignored(path));
    Ok(kept.map(|(path, bytes)| (path.to_owned(), bytes.clone())).collect())
}

impl Rules {
    pub fn of(files: &Files, chart: &str) -> Result<Self, Rejection> {
        let file = inside(chart, FILE);
        let text = String::from_utf8_lossy(files.get(&file).map_or(&[], Vec::as_slice));
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let parse = |line: &str| {
            let why = || format!("Helm does not take the pattern {line}; it has no `**`");
            Rule::parse(line).ok_or_else(|| Rejection::of_file(&file, why()))
        };
        let rules = Self(lines.chain([HIDDEN_TEMPLATES]).map(parse).collect::<Result<_, _>>()?);
        if rules.ignore("Chart.yaml", false) {
            let why = "it ignores Chart.yaml; for Helm, `!NAME` ignores all but NAME";
            return Err(Rejection::of_file(&file, why));
        }
        Ok(rules)
    }

    pub fn ignore(&self, path: &str, is_folder: bool) -> bool {
        self.0.iter().any(|rule| rule.matches(path, is_folder) != rule.is_negated)
    }
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let text = line.trim_start_matches('!').trim_end_matches('/');
        let pattern = Pattern::new(&as_glob(text.trim_start_matches('/')));
        Some(Self {
            pattern: pattern.ok().filter(|_| !line.contains("**"))?,
            is_negated: line.starts_with('!'),
            only_folders: line.ends_with('/'),
            is_whole_path: text.contains('/'),
        })
    }

    fn matches(&self, path: &str, is_folder: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let path = if self.is_whole_path { path } else { split(path).1 };
        (is_folder || !self.only_folders) && self.pattern.matches_with(path, options)
    }
}

/// Go negates a class with `^` and not with `!`, and escapes with a backslash.
fn as_glob(pattern: &str) -> String {
    let (mut glob, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match (first, rest.chars().next(), rest.split_once(']')) {
            ('\\', Some(escaped), _) => {
                glob += &Pattern::escape(&escaped.to_string());
                rest = &rest[escaped.len_utf8()..];
            }
            ('[', Some(mark @ ('^' | '!')), Some((class, after))) => {
                let class = &class[1..];
                glob += &match (mark, class) {
                    ('^', _) => format!("[!{class}]"),
                    (_, "") => "!".to_owned(),
                    _ => format!("[{class}!]"),
                };
                rest = after;
            }
            _ => glob.push(first),
        }
    }
    glob
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(rules: &str, paths: &[&str]) -> Result<Vec<String>, Rejection> {
        let mut files = Files::from_iter(paths.iter().map(|it| (format!("a/{it}"), Vec::new())));
        files.insert("a/.helmignore".into(), rules.into());
        Ok(chart_files(&files, "a")?.into_keys().collect())
    }

    #[test]
    fn what_helm_ignores_is_left_out() {
        let sent = ["Chart.yaml", "files/docs", "files/top.txt", "templates/a.yaml"];
        let ignored = [
            "node_modules/a/b.js",
            "files/node_modules/c",
            "docs/d.md",
            "top.txt",
            "templates/e.bak",
            "templates/.f.yaml.swp",
        ];
        let rules = "\u{feff}# Chart.yaml\r\nnode_modules\r\ndocs/\n/top.txt\n *.bak\n.helmignore";
        assert_eq!(kept(rules, &[&sent[..], &ignored].concat()).unwrap(), sent);
    }

    #[test]
    fn a_pattern_is_read_as_go_reads_it() {
        for (rule, expected) in [
            ("[!x].md", ["*.md", "a.md"]),
            ("[^a*].md", ["*.md", "a.md"]),
            (r"\*.md", ["a.md", "x.md"]),
        ] {
            assert_eq!(
                kept(&format!(".helmignore\n{rule}"), &["*.md", "a.md", "x.md"]).unwrap(),
                expected,
                "{rule}"
            );
        }
    }

    #[test]
    fn rules_that_helm_refuses_are_refused() {
        for (rules, cause) in [("**/a", "no `**`"), ("[", "pattern ["), ("!a", "Chart.yaml")] {
            assert!(kept(rules, &[]).unwrap_err().to_string().contains(cause), "{rules}");
        }
    }
}
