//! Statements with their values bound.

use sqlx::error::BoxDynError;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe};

use crate::store::sql::{Insert, Statement, Value};

pub type Bound = (AssertSqlSafe<String>, PgArguments);

pub fn bind(Statement { sql, values }: Statement) -> Result<Bound, BoxDynError> {
    let mut arguments = PgArguments::default();
    for value in values {
        match value {
            Value::Text(text) => arguments.add(text),
            Value::Integer(integer) => arguments.add(integer),
        }?;
    }
    Ok((AssertSqlSafe(sql), arguments))
}

/// Binds an array for each column, so that one statement serves any number of rows and tables.
pub fn bind_as_arrays(inserts: Vec<Insert>) -> Result<Bound, BoxDynError> {
    let (mut parts, mut arguments) = (Vec::new(), PgArguments::default());
    for Insert { before, width, cells, after } in inserts {
        let mut columns = vec![(Vec::new(), Vec::new()); width];
        for (cell, column) in cells.into_iter().zip((0..width).cycle()) {
            match cell {
                Value::Text(text) => columns[column].0.push(text),
                Value::Integer(integer) => columns[column].1.push(integer),
            }
        }
        let mut arrays = Vec::new();
        for (texts, integers) in columns {
            if integers.is_empty() { arguments.add(texts) } else { arguments.add(integers) }?;
            arrays.push(format!("${}", arguments.len()));
        }
        parts.push(format!("part{} AS ({before} SELECT * FROM unnest({}) {after})", parts.len(), arrays.join(",")));
    }
    Ok((AssertSqlSafe(format!("WITH {} SELECT", parts.join(", "))), arguments))
}
