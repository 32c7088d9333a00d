//! The room that rows leave unused in a database's pages. It counts against their tenant too.

/// The part of a row's counted size that is not in its page, but in indexes.
const IN_INDEXES: u64 = 50;

const SQLITE_PAGE: u64 = 4088;
/// Of a longer row, SQLite keeps between these in the table's page, and the rest in pages of its own.
const SQLITE_MOST_LOCAL: u64 = 4061;
const SQLITE_LEAST_LOCAL: u64 = 489;
const SQLITE_OVERFLOW_PAGE: u64 = 4092;
/// A run has this much more in indexes than another row.
const SQLITE_RUN_IN_INDEXES: u64 = 100;

const POSTGRES_PAGE: u64 = 8168;
/// Of a longer row, PostgreSQL moves the longest value into a TOAST table.
const POSTGRES_MOST_INLINE: u64 = 2032;
/// A tuple's header, and columns of eight bytes.
const POSTGRES_ROW: u64 = 30;
/// The pointer to a value in a TOAST table, and the unused room after its last chunk.
const POSTGRES_TOASTED: u64 = 350;
/// A run has more columns and index entries than any other row.
const POSTGRES_RUN: u64 = 130;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Layout {
    Sqlite,
    Postgres,
}

impl Layout {
    /// For a row of `size` among others like it, as the runs of one flow are.
    pub(crate) fn padding(self, size: u64) -> u64 {
        let row = size.saturating_sub(IN_INDEXES).max(1);
        match self {
            Self::Sqlite if row <= SQLITE_MOST_LOCAL => unused_share(SQLITE_PAGE, row),
            Self::Sqlite => match SQLITE_LEAST_LOCAL + (row - SQLITE_LEAST_LOCAL) % SQLITE_OVERFLOW_PAGE {
                local @ ..=SQLITE_MOST_LOCAL => unused_share(SQLITE_PAGE, local),
                too_long => SQLITE_LEAST_LOCAL + SQLITE_OVERFLOW_PAGE - too_long,
            },
            Self::Postgres if row <= POSTGRES_MOST_INLINE => POSTGRES_ROW + unused_share(POSTGRES_PAGE, row),
            Self::Postgres => POSTGRES_ROW + POSTGRES_TOASTED + row / 30,
        }
    }

    /// Likewise for a run's own row.
    pub(crate) fn run_padding(self, size: u64) -> u64 {
        match self {
            Self::Sqlite => self.padding(size.saturating_sub(SQLITE_RUN_IN_INDEXES)),
            Self::Postgres => self.padding(size) + POSTGRES_RUN,
        }
    }
}

/// Each row's share of what is left of a page that holds as many as fit.
fn unused_share(page: u64, row: u64) -> u64 {
    page / (page / row) - row
}
