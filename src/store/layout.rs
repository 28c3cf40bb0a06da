//! The tables and their columns, as the migrations leave them.

use crate::domain::Table;

/// The format that this release writes.
pub const FORMAT: i64 = 2;
/// The table of the formats that a database has been through. Every release looks here, to refuse a later one's.
pub const HISTORY: &str = "_sqlx_migrations";

/// A row of any table: its id, version and document, then its owner, parent, state and clean-up time.
pub type Cells = (String, i64, String, Option<String>, Option<String>, Option<String>, Option<i64>);

pub struct Layout {
    pub name: &'static str,
    /// The column of each of the [`Cells`]. It is empty for a cell that the table lacks.
    pub columns: [&'static str; 7],
}

/// Every table, in the order of a backup.
pub const TABLES: [Layout; 6] = [
    Layout { name: "registry", columns: ["id", "stamp", "doc", "owner", "", "", "cleanup_at"] },
    Layout { name: "grants", columns: ["id", "stamp", "doc", "owner", "parent", "state", "cleanup_at"] },
    Layout { name: "tallies", columns: ["id", "stamp", "doc", "", "", "", ""] },
    Layout { name: "reservations", columns: ["id", "stamp", "doc", "owner", "", "", "cleanup_at"] },
    Layout { name: "marks", columns: ["id", "stamp", "doc", "", "", "", "cleanup_at"] },
    AUDIT,
];
pub const AUDIT: Layout = Layout { name: "audit", columns: ["root", "seq", "line", "", "", "", ""] };

impl Layout {
    pub fn of(table: Table) -> &'static Self {
        let [misc, grants, counters, reservations, one_time, _] = &TABLES;
        match table {
            Table::OneTime => one_time,
            Table::Reservations => reservations,
            Table::Grants => grants,
            Table::Counters => counters,
            Table::Misc => misc,
        }
    }

    pub fn column_names(&self) -> impl Iterator<Item = &'static str> {
        self.columns.into_iter().filter(|name| !name.is_empty())
    }
}
