//! Charts as SVG, for reports and the docs.

use std::error::Error;

use plotters::prelude::*;

const SIZE: (u32, u32) = (880, 280);
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's, which people with any kind of colour vision can tell apart.
const COLOURS: [RGBColor; 5] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167), RGBColor(90, 90, 90)];
const GRID: RGBColor = RGBColor(228, 230, 235);

pub(crate) struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

impl Series {
    pub fn new(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.to_owned(), points: points.into_iter().collect() }
    }
}

/// Both axes start at zero.
pub(crate) struct Chart<'a> {
    pub x_name: &'a str,
    pub y_name: &'a str,
    pub x_label: &'a dyn Fn(f64) -> String,
    pub has_bars: bool,
}

impl<'a> Chart<'a> {
    pub fn lines(x_name: &'a str, y_name: &'a str) -> Self {
        Self { x_name, y_name, x_label: &compact, has_bars: false }
    }

    /// A bar for each point, whose x is a whole number.
    pub fn bars(x_name: &'a str, y_name: &'a str, x_label: &'a dyn Fn(f64) -> String) -> Self {
        Self { x_name, y_name, x_label, has_bars: true }
    }

    /// `None` if there are no points.
    pub fn svg(&self, series: &[Series]) -> Option<String> {
        let points = series.iter().flat_map(|series| series.points.iter().copied());
        let (x_max, y_max) = points.reduce(|(x, y), point| (x.max(point.0), y.max(point.1)))?;
        let mut svg = String::new();
        self.draw(&mut svg, series, x_max, if y_max > 0.0 { y_max } else { 1.0 }).ok()?;
        Some(svg)
    }

    fn draw(&self, svg: &mut String, series: &[Series], x_max: f64, y_max: f64) -> Result<(), Box<dyn Error>> {
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let (legend, plot) = area.split_vertically(if self.has_bars { 0 } else { 24 });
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
        let mut left = 72;
        let drawn = series.iter().filter(|series| !series.points.is_empty());
        for (Series { name, points }, colour) in drawn.zip(COLOURS.iter().cycle()) {
            if self.has_bars {
                let bar = |&(x, y): &(f64, f64)| Rectangle::new([(x - 0.4, 0.0), (x + 0.4, y)], colour.filled());
                chart.draw_series(points.iter().map(bar))?;
                continue;
            }
            let dot = if points.len() <= 30 { 2 } else { 0 };
            chart.draw_series(
                LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2)).point_size(dot),
            )?;
            legend.draw(&Rectangle::new([(left, 11), (left + 16, 15)], colour.filled()))?;
            legend.draw(&Text::new(&**name, (left + 22, 8), FONT))?;
            left += 44 + 7 * name.len() as i32;
        }
        Ok(area.present()?)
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
