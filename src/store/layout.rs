//! The tables and their columns, as the migrations leave them.

use crate::domain::Table;

/// The format that this release writes.
pub const FORMAT: i64 = 2;
/// The table of the formats that a database has been through. Every release looks here, to refuse a later one's.
pub const HISTORY: &str = "_sqlx_migrations";

/// A row of any table: its id, version and document, then its owner, parent, state and clean-up time.
pub type Cells = (String, i64, String, Option<String>, Option<String>, Option<String>, Option<i64>);

pub struct TableLayout {
    pub name: &'static str,
    /// The column of each of the [`Cells`]. It is empty for a cell that the table lacks.
    pub columns: [&'static str; 7],
}

/// Every table, in the order of a backup.
pub const TABLES: [TableLayout; 6] = [
    TableLayout { name: "registry", columns: ["id", "stamp", "doc", "owner", "", "", "cleanup_at"] },
    TableLayout { name: "grants", columns: ["id", "stamp", "doc", "owner", "parent", "state", "cleanup_at"] },
    TableLayout { name: "tallies", columns: ["id", "stamp", "doc", "", "", "", ""] },
    TableLayout { name: "reservations", columns: ["id", "stamp", "doc", "owner", "", "", "cleanup_at"] },
    TableLayout { name: "marks", columns: ["id", "stamp", "doc", "", "", "", "cleanup_at"] },
    AUDIT,
];
pub const AUDIT: TableLayout = TableLayout { name: "audit", columns: ["root", "seq", "line", "", "", "", ""] };

impl Table {
    pub(super) fn layout(self) -> &'static TableLayout {
        let [misc, grants, counters, reservations, one_time, _] = &TABLES;
        match self {
            Self::OneTime => one_time,
            Self::Reservations => reservations,
            Self::Grants => grants,
            Self::Counters => counters,
            Self::Misc => misc,
        }
    }
}

impl TableLayout {
    pub fn column_names(&self) -> impl Iterator<Item = &'static str> {
        self.columns.into_iter().filter(|name| !name.is_empty())
    }
}
