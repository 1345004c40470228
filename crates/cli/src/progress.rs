//! What a compilation tells of each pass: a line on standard error, and the graph's text if that is asked for.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use porcini::ir::{Detail, Graph};
use porcini::{Error, PassObserver, PassReport};

use crate::note;
use crate::text::{duration, escaped, joined};

/// File systems limit the length of a name.
const MAX_NAME_LEN: usize = 64;

pub fn observer(dump_folder: Option<PathBuf>) -> PassObserver {
    let count = AtomicUsize::new(1);
    Arc::new(move |pass| {
        note(&summary(pass));
        dump_folder.as_ref().map_or(Ok(()), |folder| dump(folder, count.fetch_add(1, Ordering::Relaxed), pass))
    })
}

/// The operator of each node, those in regions included.
pub fn operators(graph: &Graph) -> Vec<&str> {
    let nested = graph.nodes().flat_map(|(_, node)| &node.regions).flat_map(operators);
    graph.nodes().map(|(_, node)| &*node.op).chain(nested).collect()
}

/// As in `recognise-activations: 9 -> 7 nodes in 31.0 µs (-2 Mul, -2 Sigmoid, +2 Silu)`.
fn summary(pass: &PassReport) -> String {
    let (before, after) = (operators(pass.before), operators(pass.after));
    let mut changes = BTreeMap::<&str, isize>::new();
    before.iter().for_each(|op| *changes.entry(op).or_default() -= 1);
    after.iter().for_each(|op| *changes.entry(op).or_default() += 1);
    let (removed, added): (Vec<_>, _) =
        changes.into_iter().filter(|change| change.1 != 0).partition(|change| change.1 < 0);
    let changes = joined(removed.into_iter().chain(added).map(|(op, change)| format!("{change:+} {op}")));
    let changes = if changes.is_empty() { changes } else { format!(" ({changes})") };
    let time = duration(pass.time.as_secs_f64());
    escaped(format!("{}: {} -> {} nodes in {time}{changes}", pass.name, before.len(), after.len()))
}

fn dump(folder: &Path, number: usize, pass: &PassReport) -> porcini::Result<()> {
    if pass.is_protected {
        return Err(Error::new(porcini::ErrorKind::Invalid, porcini::protect::refusal("a dump of its graph")));
    }
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name: String = pass.name.chars().map(plain).take(MAX_NAME_LEN).collect();
    [("before", pass.before), ("after", pass.after)].into_iter().try_for_each(|(moment, graph)| {
        let path = folder.join(format!("{number:02}-{name}.{moment}.txt"));
        fs::create_dir_all(folder).map_err(|error| Error::from(error).at(path.display()))?;
        porcini::write_file(path, format!("{}\n", graph.text(Detail::Brief)))
    })
}
