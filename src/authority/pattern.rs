//! Regular expressions whose cost is known before they are compiled.
//!
//! A pattern is measured when it is read and compiled when it is first matched. So loading a stored
//! right is cheap, and whether a right is accepted does not depend on the engine's memory use.

use std::sync::{Arc, OnceLock};

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ast::{self, Ast, ClassSetItem};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::error::InvalidAccess;
use super::limits::{MAX_PATTERN_SIZE, Work, exceeds};
use super::read::{Budget, Parsed};

// In units of `MAX_PATTERN_SIZE`: an engine's fixed overhead, looking up a Unicode class, and folding
// the case of a class that may span all of Unicode.
const ENGINE_SIZE: u64 = 200;
const CLASS_SIZE: u64 = 50;
const FOLDED_CLASS_SIZE: u64 = 10_000;

const CACHE_BYTES: usize = 128 * 1024;

#[derive(Debug)]
pub(super) struct Pattern {
    whole: Hir,
    measure: Measure,
    engine: OnceLock<Option<Regex>>,
}

impl Pattern {
    /// Reads a pattern that must match a text from end to end. Those made from globs match bytes.
    pub(super) fn read(source: &str, from_globs: bool, budget: &mut Budget) -> Parsed<Arc<Self>> {
        let key = (source.to_owned(), from_globs);
        if let Some(known) = budget.patterns.get(&key) {
            budget.used_patterns.push(Arc::clone(known));
            return Ok(Arc::clone(known));
        }
        let invalid =
            |cause: &dyn std::fmt::Display| InvalidAccess::new(format_args!("is not a valid pattern: {cause}"));
        let syntax = ast::parse::Parser::new().parse(source).map_err(|error| invalid(error.kind()))?;
        let Ok(classes) = ast::visit(&syntax, ClassCost::default());
        charge(budget, ENGINE_SIZE + source.len() as u64 + classes)?;
        let mut translator = TranslatorBuilder::new().utf8(!from_globs).dot_matches_new_line(from_globs).build();
        let hir = translator.translate(source, &syntax).map_err(|error| invalid(error.kind()))?;
        let measure = Measure::of(&hir);
        charge(budget, measure.size)?;
        // Anchoring the tree and not the text leaves nothing for `|` or a `(?x)` comment to escape.
        let whole = Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]);
        let pattern = Arc::new(Self { whole, measure, engine: OnceLock::new() });
        budget.used_patterns.push(Arc::clone(&pattern));
        budget.patterns.insert(key, Arc::clone(&pattern));
        Ok(pattern)
    }

    /// Whether it matches all of `text`. `None` when the answer is out of reach, which exhausts `work`.
    pub(super) fn matches(&self, text: &str, work: &mut Work) -> Option<bool> {
        if self.max_characters().is_some_and(|max| text.len() as u64 > max.saturating_mul(4)) {
            return Some(false);
        }
        // At worst the engine tracks every position of the pattern at every byte.
        if !work.spend(text.len().saturating_mul(self.measure.positions as usize) / 4) {
            return None;
        }
        let engine = self.engine.get_or_init(|| self.compile());
        if engine.is_none() {
            work.give_up();
        }
        engine.as_ref().map(|engine| engine.is_match(text))
    }

    /// An estimate of its memory once it is compiled, with one thread's cache of states full.
    #[cfg(feature = "server")]
    pub(super) fn bytes_in_use(&self) -> usize {
        const BYTES_PER_UNIT: usize = 128;
        CACHE_BYTES + (ENGINE_SIZE + self.measure.size) as usize * BYTES_PER_UNIT
    }

    pub(super) fn max_characters(&self) -> Option<u64> {
        Some(self.measure.characters).filter(|&characters| characters < u64::MAX)
    }

    fn compile(&self) -> Option<Regex> {
        let config = Regex::config()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(None)
            .hybrid_cache_capacity(CACHE_BYTES)
            .auto_prefilter(false)
            .utf8_empty(false)
            .onepass(false)
            .backtrack(false)
            .dfa(false);
        Regex::builder().configure(config).build_from_hir(&self.whole).ok()
    }
}

fn charge(budget: &mut Budget, size: u64) -> Parsed<()> {
    budget.pattern_size = budget.pattern_size.saturating_add(size);
    if exceeds(budget.pattern_size, MAX_PATTERN_SIZE) {
        return Err(InvalidAccess::new(format_args!(
            "takes the regexes and globs of this access past {MAX_PATTERN_SIZE} units of expanded size: \
             use ASCII classes such as [a-z], and max_length in place of a counted repetition"
        )));
    }
    Ok(())
}

/// A pattern with its repetitions multiplied out. Every count saturates.
#[derive(Clone, Copy, Debug, Default)]
struct Measure {
    size: u64,
    positions: u64,
    /// No match has more characters.
    characters: u64,
}

impl Measure {
    fn of(hir: &Hir) -> Self {
        let leaf = |size: usize, positions: usize, characters: usize| Self {
            size: size.max(1) as u64,
            positions: positions as u64,
            characters: characters as u64,
        };
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => leaf(1, 1, 0),
            HirKind::Literal(literal) => {
                let bytes = literal.0.len();
                leaf(bytes, bytes, str::from_utf8(&literal.0).map_or(bytes, |text| text.chars().count()))
            }
            HirKind::Class(Class::Bytes(class)) => leaf(class.ranges().len(), 1, 1),
            // A range beyond ASCII compiles to several UTF-8 sequences.
            HirKind::Class(Class::Unicode(class)) => {
                leaf(class.ranges().len() + if class.is_ascii() { 0 } else { 16 }, 1, 1)
            }
            HirKind::Capture(capture) => Self::of(&capture.sub),
            HirKind::Concat(parts) => Self::join(parts, u64::saturating_add),
            HirKind::Alternation(parts) => Self::join(parts, u64::max),
            HirKind::Repetition(repetition) => {
                let once = Self::of(&repetition.sub);
                let copies = u64::from(repetition.max.unwrap_or(repetition.min).max(1));
                Self {
                    size: once.size.saturating_add(1).saturating_mul(copies),
                    positions: once.positions.saturating_mul(copies).saturating_add(1),
                    characters: once.characters.saturating_mul(repetition.max.map_or(u64::MAX, u64::from)),
                }
            }
        }
    }

    fn join(parts: &[Hir], characters: fn(u64, u64) -> u64) -> Self {
        parts.iter().map(Self::of).fold(Self::default(), |sum, part| Self {
            size: sum.size.saturating_add(part.size),
            positions: sum.positions.saturating_add(part.positions),
            characters: characters(sum.characters, part.characters),
        })
    }
}

/// What it costs to translate a pattern's classes. Under `(?i)` that visits each of their characters.
#[derive(Default)]
struct ClassCost {
    ignores_case: bool,
    size: u64,
}

impl ClassCost {
    fn add_wide_class(&mut self) {
        self.size += if self.ignores_case { FOLDED_CLASS_SIZE } else { CLASS_SIZE };
    }

    fn note(&mut self, flags: &ast::Flags) {
        self.ignores_case |= flags.flag_state(ast::Flag::CaseInsensitive) == Some(true);
    }
}

impl ast::Visitor for ClassCost {
    type Output = u64;
    type Err = std::convert::Infallible;

    fn finish(self) -> Result<u64, Self::Err> {
        Ok(self.size)
    }

    fn visit_pre(&mut self, syntax: &Ast) -> Result<(), Self::Err> {
        match syntax {
            Ast::Flags(set) => self.note(&set.flags),
            Ast::Group(group) => group.flags().into_iter().for_each(|flags| self.note(flags)),
            Ast::ClassUnicode(_) => self.add_wide_class(),
            Ast::ClassPerl(_) => self.size += CLASS_SIZE,
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        match item {
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => {}
            ClassSetItem::Range(range) if range.end.c <= '\u{7FF}' => {}
            _ => self.add_wide_class(),
        }
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ast::ClassSetBinaryOp) -> Result<(), Self::Err> {
        self.add_wide_class();
        Ok(())
    }
}
