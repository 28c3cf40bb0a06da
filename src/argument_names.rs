//! What the name of a tool's argument says about it.

const PATH_WORDS: [&str; 16] = [
    "path",
    "paths",
    "file",
    "files",
    "filename",
    "filenames",
    "filepath",
    "dir",
    "directory",
    "directories",
    "folder",
    "cwd",
    "source",
    "destination",
    "src",
    "dest",
];

/// The words of `snake_case`, `kebab-case` or `camelCase`, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether an argument's name says that it holds a path, as `path`, `repo_path` and `outputDir` do.
pub(crate) fn names_a_path(name: &str) -> bool {
    words(name).last().is_some_and(|word| PATH_WORDS.contains(&word.as_str()))
}
