//! The plot of the loss, as SVG.

use super::record::Record;
use crate::text::escaped;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 420.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 72.0;
const BOTTOM: f64 = HEIGHT - 52.0;

/// Losses that span more than this factor get a logarithmic axis.
const MAX_LINEAR_RANGE: f64 = 100.0;
const MAX_TICKS: f64 = 8.0;
const MAX_DOTS: usize = 60;
const MAX_TITLE_CHARS: usize = 60;

struct Series {
    label: &'static str,
    colour: &'static str,
    has_dots: bool,
    /// The epochs gone by, and the loss.
    points: Vec<(f64, f64)>,
}

/// From `first` to `last` times `step`, in powers of ten if it is logarithmic.
struct Axis {
    first: i32,
    last: i32,
    step: f64,
    is_logarithmic: bool,
}

impl Axis {
    fn linear(most: f64) -> Self {
        let most = most.clamp(1e-30, 1e300);
        let unit = 10f64.powf((most / MAX_TICKS).log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * unit).into_iter().find(|step| most / step <= MAX_TICKS);
        let step = step.unwrap_or(10.0 * unit);
        Self { first: 0, last: (most / step - 1e-9).ceil() as i32, step, is_logarithmic: false }
    }

    fn logarithmic(least: f64, most: f64) -> Self {
        let step = ((most.log10() - least.log10()) / MAX_TICKS).ceil();
        let (first, last) = ((least.log10() / step).floor() as i32, (most.log10() / step).ceil() as i32);
        Self { first, last, step, is_logarithmic: true }
    }

    /// How far along a value lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let steps = if self.is_logarithmic { value.log10() } else { value } / self.step;
        ((steps - f64::from(self.first)) / f64::from(self.last - self.first)).clamp(0.0, 1.0)
    }

    /// Each tick's share, and its label.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        (self.first..=self.last).map(|tick| {
            let position = f64::from(tick) * self.step;
            let value = if self.is_logarithmic { 10f64.powf(position) } else { position };
            // Two digits are all that a tick has, and the rest would be rounding error.
            let value: f64 = format!("{value:.1e}").parse().unwrap_or(value);
            let label =
                if value == 0.0 || (1e-4..1e6).contains(&value) { format!("{value}") } else { format!("{value:e}") };
            (f64::from(tick - self.first) / f64::from(self.last - self.first), label)
        })
    }
}

pub fn svg(title: &str, record: &Record, batches_an_epoch: usize) -> String {
    let series = series(record, batches_an_epoch as f64);
    let losses = || series.iter().flat_map(|series| &series.points).map(|point| point.1);
    let (least, most) = (losses().filter(|&loss| loss > 0.0).fold(f64::MAX, f64::min), losses().fold(0.0, f64::max));
    let up = if most / least > MAX_LINEAR_RANGE { Axis::logarithmic(least, most) } else { Axis::linear(most) };
    let across = Axis::linear(record.batches as f64 / batches_an_epoch as f64);
    let (x_of, y_of) = (|share| LEFT + share * (RIGHT - LEFT), |share| BOTTOM - share * (BOTTOM - TOP));

    let title: String = title.chars().take(MAX_TITLE_CHARS).collect();
    let mut parts = vec![
        format!(r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>"##),
        text(LEFT, 28.0, r#"font-size="16" font-weight="bold""#, &format!("Loss of {title}")),
        text((LEFT + RIGHT) / 2.0, HEIGHT - 12.0, r#"text-anchor="middle""#, "epochs"),
    ];
    for (share, label) in up.ticks() {
        parts.push(line(&[(LEFT, y_of(share)), (RIGHT, y_of(share))], "#e4e4e4", 1.0));
        parts.push(text(LEFT - 8.0, y_of(share) + 4.0, r#"text-anchor="end""#, &label));
    }
    for (share, label) in across.ticks() {
        parts.push(line(&[(x_of(share), BOTTOM), (x_of(share), BOTTOM + 5.0)], "#999", 1.0));
        parts.push(text(x_of(share), BOTTOM + 20.0, r#"text-anchor="middle""#, &label));
    }
    for (index, Series { label, colour, has_dots, points }) in series.iter().enumerate() {
        let points: Vec<_> = points.iter().map(|&(x, y)| (x_of(across.share(x)), y_of(up.share(y)))).collect();
        let (key, width) = (LEFT + 170.0 * index as f64, if *has_dots { 2.0 } else { 1.0 });
        parts.extend([line(&points, colour, width), line(&[(key, 48.0), (key + 20.0, 48.0)], colour, 3.0)]);
        parts.push(text(key + 26.0, 52.0, "", label));
        let dots = points.iter().filter(|_| (*has_dots && points.len() <= MAX_DOTS) || points.len() == 1);
        parts.extend(dots.map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)));
    }
    let size = format!(r#"width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}""#);
    let style = r##"font-family="sans-serif" font-size="12" fill="#222""##;
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size} {style}>\n{}\n</svg>\n", parts.join("\n"))
}

fn series(record: &Record, batches_an_epoch: f64) -> Vec<Series> {
    let epochs = || (1u32..).map(f64::from).zip(&record.epochs);
    let batches = record.curve().map(|(batch, loss)| (batch as f64 / batches_an_epoch, loss)).collect();
    let training = epochs().map(|(at, epoch)| (at, epoch.loss)).collect();
    let validation = epochs().filter_map(|(at, epoch)| Some((at, epoch.validation_loss?))).collect();
    let all = [
        Series { label: "training, by batch", colour: "#a9c7e3", has_dots: false, points: batches },
        Series { label: "training, by epoch", colour: "#1f5f9f", has_dots: true, points: training },
        Series { label: "validation", colour: "#d9731a", has_dots: true, points: validation },
    ];
    all.into_iter().filter(|series| !series.points.is_empty()).collect()
}

fn line(points: &[(f64, f64)], colour: &str, width: f64) -> String {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#, points.join(" "))
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let words = escaped(words).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML has no way to write these two.
    format!(
        r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#,
        words.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
    )
}
