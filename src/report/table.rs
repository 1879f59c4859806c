//! Plain aligned tables.

use comfy_table::{CellAlignment, Table, presets};

use crate::text::printable;

/// The first `text_columns` columns are aligned left and the rest, which are figures, right.
pub fn table_of(header: Vec<String>, text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let (mut table, columns) = (Table::new(), header.len());
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell).into_owned()).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, if index + 1 == columns { 0 } else { 2 }));
        column.set_cell_alignment(if index < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt() + "\n"
}
