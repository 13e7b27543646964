//! Charts as SVG, for reports and the docs.

use std::error::Error;

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::marks::{Mark, MarkKind};
use crate::printable::Printable;

const SIZE: (u32, u32) = (880, 280);
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's, which people with any kind of colour vision can tell apart.
const COLOURS: [RGBColor; 5] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167), RGBColor(90, 90, 90)];
const GRID: RGBColor = RGBColor(228, 230, 235);
/// Each kind's colour, and the part of the chart's height that its line takes. A leader change comes with an ISR change,
/// whose shorter line leaves both to be seen.
const MARKS: [(MarkKind, RGBColor, f64); 3] = [
    (MarkKind::Phase, RGBColor(40, 40, 40), 1.0),
    (MarkKind::LeaderChange, RGBColor(150, 40, 160), 0.9),
    (MarkKind::IsrChange, RGBColor(230, 159, 0), 0.25),
];
const LEGEND_ROW_PIXELS: i32 = 22;
/// About what a character of [`FONT`] takes.
const CHARACTER_PIXELS: i32 = 7;

type Drawn = Result<(), Box<dyn Error>>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub(crate) struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

impl Series {
    /// A value at which the line is broken.
    pub const GAP: f64 = f64::NAN;

    pub fn new(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.to_owned(), points: points.into_iter().collect() }
    }

    fn stretches(&self) -> impl Iterator<Item = &[(f64, f64)]> {
        self.points.split(|(_, y)| y.is_nan()).filter(|stretch| !stretch.is_empty())
    }
}

/// Both axes start at zero.
pub(crate) struct Chart<'a> {
    pub x_name: &'a str,
    pub y_name: &'a str,
    pub x_label: &'a dyn Fn(f64) -> String,
    pub has_bars: bool,
    /// For a chart whose x is in seconds. In order of time.
    pub marks: &'a [Mark],
}

impl<'a> Chart<'a> {
    pub fn lines(x_name: &'a str, y_name: &'a str) -> Self {
        Self { x_name, y_name, x_label: &compact, has_bars: false, marks: &[] }
    }

    /// A bar for each point, whose x is a whole number.
    pub fn bars(x_name: &'a str, y_name: &'a str, x_label: &'a dyn Fn(f64) -> String) -> Self {
        Self { x_name, y_name, x_label, has_bars: true, marks: &[] }
    }

    /// `None` if there are no points.
    pub fn svg(&self, series: &[Series]) -> Option<String> {
        let points = series.iter().flat_map(Series::stretches).flatten().copied();
        let (x_max, y_max) = points.reduce(|(x, y), point| (x.max(point.0), y.max(point.1)))?;
        let x_max = self.marks.iter().map(|mark| mark.at.as_secs_f64()).fold(x_max, f64::max);
        let mut svg = String::new();
        self.draw(&mut svg, series, x_max, if y_max > 1e-6 { y_max } else { 1.0 }).ok()?;
        Some(svg)
    }

    fn draw(&self, svg: &mut String, series: &[Series], x_max: f64, y_max: f64) -> Drawn {
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let legend_rows = i32::from(!self.has_bars) + i32::from(!self.marks.is_empty());
        let (legend, plot) = area.split_vertically(legend_rows * LEGEND_ROW_PIXELS);
        let x_range = if self.has_bars { -0.6..x_max + 0.6 } else { 0.0..x_max.max(1e-3) };
        let mut chart = ChartBuilder::on(&plot)
            .margin(8)
            .margin_right(30)
            .x_label_area_size(40)
            .y_label_area_size(64)
            .build_cartesian_2d(x_range, 0.0..1.05 * y_max)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_labels(if self.has_bars { (x_max as usize + 2).min(20) } else { 11 })
            .y_labels(6)
            .x_label_formatter(&|x| (self.x_label)(*x))
            .y_label_formatter(&|y| compact(*y))
            .x_desc(self.x_name)
            .y_desc(self.y_name)
            .draw()?;
        self.draw_marks(&mut chart, Legend::new(&legend, 1))?;
        let mut legend = Legend::new(&legend, 0);
        // A series has its colour on every chart, whichever others are there.
        let coloured = series.iter().zip(COLOURS.iter().cycle());
        for (series, colour) in coloured.filter(|(series, _)| series.stretches().next().is_some()) {
            if self.has_bars {
                let bar = |&(x, y): &(f64, f64)| Rectangle::new([(x - 0.4, 0.0), (x + 0.4, y)], colour.filled());
                chart.draw_series(series.points.iter().map(bar))?;
                continue;
            }
            for stretch in series.stretches() {
                let dot = if series.points.len() <= 30 || stretch.len() == 1 { 2 } else { 0 };
                let line = LineSeries::new(stretch.iter().copied(), colour.filled().stroke_width(2));
                chart.draw_series(line.point_size(dot))?;
            }
            legend.add(&series.name, *colour, [(0, 11), (16, 15)])?;
        }
        Ok(area.present()?)
    }

    fn draw_marks(&self, chart: &mut Plot<'_, '_>, mut legend: Legend<'_, '_>) -> Drawn {
        let top = chart.y_range().end;
        let right = chart.backend_coord(&(chart.x_range().end, 0.0)).0;
        for (kind, colour, height) in MARKS {
            let marks = self.marks.iter().filter(|mark| mark.kind == kind);
            let pixel = |mark: &Mark| chart.backend_coord(&(mark.at.as_secs_f64(), 0.0)).0;
            let mut placed = Vec::from_iter(marks.map(|mark| (pixel(mark), mark)));
            // A broker that stops moves thousands of partitions at once.
            placed.dedup_by_key(|(pixel, _)| *pixel);
            for (index, (pixel, mark)) in placed.iter().enumerate() {
                let x = mark.at.as_secs_f64();
                chart.draw_series([PathElement::new([(x, 0.0), (x, height * top)], colour)])?;
                if kind == MarkKind::Phase {
                    let room = (placed.get(index + 1).map_or(right, |next| next.0) - pixel - 4) / CHARACTER_PIXELS;
                    let label =
                        String::from_iter(Printable(&mark.label).to_string().chars().take(room.max(0) as usize));
                    chart.draw_series([EmptyElement::at((x, top)) + Text::new(label, (4, -6), FONT)])?;
                }
            }
            if !placed.is_empty() {
                legend.add(kind.name(), colour, [(7, 6), (9, 20)])?;
            }
        }
        Ok(())
    }
}

/// One row of names above a chart.
struct Legend<'a, 'b> {
    area: &'a DrawingArea<SVGBackend<'b>, Shift>,
    left: i32,
    top: i32,
}

impl<'a, 'b> Legend<'a, 'b> {
    fn new(area: &'a DrawingArea<SVGBackend<'b>, Shift>, row: i32) -> Self {
        Self { area, left: 72, top: row * LEGEND_ROW_PIXELS }
    }

    /// `swatch` is the corners of the sample of the colour.
    fn add(&mut self, name: &str, colour: RGBColor, swatch: [(i32, i32); 2]) -> Drawn {
        self.area.draw(&Rectangle::new(swatch.map(|(x, y)| (self.left + x, self.top + y)), colour.filled()))?;
        self.area.draw(&Text::new(name, (self.left + 22, self.top + 8), FONT))?;
        self.left += 44 + CHARACTER_PIXELS * name.chars().count() as i32;
        Ok(())
    }
}

/// `0.25`, `12`, `250k`, `1.5M`
fn compact(value: f64) -> String {
    let (scaled, suffix) = match value {
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{suffix}", (scaled * 1e3).round() / 1e3)
}
