//! What a command prints as its result.

use landfall_core::text::one_line;

use super::arguments::{Output, Server};
use crate::cli::print;

/// Ends a command with the server's own answer, or with a text for people.
pub fn show(server: &Server, document: &str, text: &str) -> anyhow::Result<u8> {
    if server.output == Some(Output::Json) {
        print(&format!("{}\n", document.trim_end()))?;
    } else {
        print(text)?;
    }
    Ok(0)
}

/// An empty cell is shown as `-`.
pub fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { one_line(&text) };
    let rows =
        Vec::from_iter([head.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(cell))));
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells =
            Vec::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")));
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// In its largest unit, as kubectl gives an age.
pub fn age(time: jiff::Timestamp) -> String {
    match jiff::Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// To the second.
pub fn time(time: jiff::Timestamp) -> String {
    format!("{time:.0}")
}
