//! Draws one run: windows, queues and completions over a common time axis.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Outcome, Scenario};

const SIZE: (u32, u32) = (900, 840);
const FONT: &str = "sans-serif";

struct Line {
    label: Option<&'static str>,
    /// Microseconds, and a value.
    points: Vec<(f64, f64)>,
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    (title, unit): (&str, &str),
    end: f64,
    lines: Vec<Line>,
) -> Result<(), Box<dyn Error>> {
    let top = lines
        .iter()
        .flat_map(|line| &line.points)
        .map(|&(_, y)| y)
        .fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 18))
        .margin(10)
        .x_label_area_size(36)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..end, 0.0..top * 1.05)?;
    let whole = |value: &f64| format!("{value:.0}");
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("microseconds")
        .y_desc(unit)
        .x_label_formatter(&whole)
        .draw()?;
    let labelled = lines.iter().any(|line| line.label.is_some());
    for (index, line) in lines.into_iter().enumerate() {
        let colour = Palette99::pick(3 * index).to_rgba();
        let series = chart.draw_series(LineSeries::new(line.points, colour))?;
        if let Some(label) = line.label {
            series
                .label(label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour));
        }
    }
    if labelled {
        chart
            .configure_series_labels()
            .background_style(WHITE.mix(0.8))
            .draw()?;
    }
    Ok(())
}

fn windows(outcome: &Outcome) -> Vec<Line> {
    let line = |sender: usize| {
        let points = outcome
            .samples
            .iter()
            .filter_map(|s| Some((micros(s.at), f64::from(s.windows[sender]?) / 1e3)));
        Line {
            label: None,
            points: points.collect(),
        }
    };
    (0..outcome
        .samples
        .first()
        .map_or(0, |sample| sample.windows.len()))
        .map(line)
        .collect()
}

fn queues(outcome: &Outcome) -> Vec<Line> {
    let line = |(kind, label)| {
        let points = outcome.samples.iter().map(|s| {
            (
                micros(s.at),
                s.queues
                    .get(kind)
                    .map_or(0.0, |&bytes: &usize| bytes as f64 / 1e3),
            )
        });
        Line {
            label: Some(label),
            points: points.collect(),
        }
    };
    ["to a host", "between switches"]
        .into_iter()
        .enumerate()
        .map(line)
        .collect()
}

fn completions(outcome: &Outcome, published: Option<f64>) -> Vec<Line> {
    let steps = (0..)
        .zip(&outcome.finishes)
        .flat_map(|(done, &at)| [done, done + 1].map(|n| (micros(at), f64::from(n))));
    let flows = outcome.finishes.len() as f64;
    let reference = published.map(|at| Line {
        label: Some("slowest flow as published"),
        points: vec![(at, 0.0), (at, flows)],
    });
    [Line {
        label: None,
        points: [(0.0, 0.0)].into_iter().chain(steps).collect(),
    }]
    .into_iter()
    .chain(reference)
    .collect()
}

pub fn draw(file: &Path, scenario: &Scenario, outcome: &Outcome) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(file, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let areas = page.titled(scenario.name, (FONT, 24))?.split_evenly((3, 1));
    let published = scenario.goal.published(outcome.congestion);
    let end = 1.03 * micros(outcome.slowest()).max(published.unwrap_or(0.0));
    panel(
        &areas[0],
        ("Congestion windows of up to 16 senders", "kB"),
        end,
        windows(outcome),
    )?;
    panel(&areas[1], ("Longest queue", "kB"), end, queues(outcome))?;
    panel(
        &areas[2],
        ("Completions", "flows"),
        end,
        completions(outcome, published),
    )?;
    Ok(page.present()?)
}
