//! Progress bars. They are drawn on standard error, only if that is a terminal, and leave nothing behind.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::escaped;

const TICK: Duration = Duration::from_millis(120);

/// For work of a known length.
pub fn counted(label: &str, length: u64) -> ProgressBar {
    styled(ProgressBar::new(length), label, "{prefix} {wide_bar} {percent:>3}%  {msg}  {eta} left")
}

/// For work of an unknown length.
pub fn spinner(label: &str) -> ProgressBar {
    let spinner = styled(ProgressBar::new_spinner(), label, "{spinner} {prefix} {elapsed}  {msg}");
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(TICK);
    }
    spinner
}

fn styled(bar: ProgressBar, label: &str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is sound");
    bar.with_style(style).with_finish(ProgressFinish::AndClear).with_prefix(escaped(label))
}
