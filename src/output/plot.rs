//! Throughput against size, as SVG.

use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::rate::{Rate, Unit};
use super::text::OneLine;

pub(crate) struct Chart {
    pub title: String,
    pub unit: Unit,
    /// The most that the card can do in a second.
    pub peak: Option<f64>,
    pub lines: Vec<Line>,
}

pub(crate) struct Line {
    pub label: String,
    /// A size of at least 1 and its rate, in any order.
    pub points: Vec<(f64, f64)>,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

const FONT: &str = "sans-serif";
/// In pixels.
const CHART_WIDTH: u32 = 720;
const CHART_HEIGHT: u32 = 440;
const LINE_HEIGHT: u32 = 22;
const CHARACTER_WIDTH: u32 = 8;
/// Tableau's ten, which are easy to tell apart.
const COLORS: [u32; 10] = [
    0x4e79a7, 0xf28e2b, 0xe15759, 0x76b7b2, 0x59a14f, 0xedc948, 0xb07aa1, 0xff9da7, 0x9c755f,
    0xbab0ac,
];

/// The charts stand one below another, with their legends to the right.
pub(crate) fn svg(footer: &str, charts: &[Chart]) -> io::Result<String> {
    let Some(most_lines) = charts.iter().map(|chart| chart.lines.len() as u32).max() else {
        let message = "nothing to plot: no case has a time and its `bytes`, `flops` or `items`";
        return Err(io::Error::other(message));
    };
    let labels =
        charts.iter().flat_map(|chart| &chart.lines).map(|line| line.label.chars().count());
    let width = CHART_WIDTH + 40 + CHARACTER_WIDTH * labels.max().unwrap_or(0) as u32;
    let height = CHART_HEIGHT.max((most_lines + 3) * LINE_HEIGHT) * charts.len() as u32;

    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (width, height + LINE_HEIGHT));
    draw_page(page.into_drawing_area(), footer, charts).map_err(io::Error::other)?;
    Ok(svg)
}

fn draw_page(page: Area<'_>, footer: &str, charts: &[Chart]) -> Drawn {
    page.fill(&WHITE)?;
    let (body, foot) = page.split_vertically(page.dim_in_pixel().1 - LINE_HEIGHT);
    foot.draw_text(footer, &(FONT, 15).into(), (12, 2))?;
    let areas = body.split_evenly((charts.len(), 1));
    charts.iter().zip(&areas).try_for_each(|(chart, area)| chart.draw(area))?;
    page.present()
}

impl Chart {
    fn draw(&self, area: &Area<'_>) -> Drawn {
        // The x axis is in powers of two, so that its ticks fall on the usual sizes.
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let powers = || points().map(|(size, _)| size.log2());
        let left = powers().fold(f64::MAX, f64::min).floor();
        let right = powers().fold(left + 1.0, f64::max).ceil();
        let top = points().map(|(_, rate)| *rate).chain(self.peak).fold(0.0, f64::max);
        let noun = match self.unit {
            Unit::Bytes => "bytes per call",
            Unit::Flops => "floating-point operations per call",
            Unit::Items => "items per call",
        };

        let (area, legend) = area.split_horizontally(CHART_WIDTH);
        let mut chart = ChartBuilder::on(&area)
            .caption(OneLine(&self.title).to_string(), (FONT, 22))
            .margin(12)
            .margin_right(30)
            .x_label_area_size(48)
            .y_label_area_size(100)
            .build_cartesian_2d(left..right, 0.0..top * 1.1)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 15))
            .x_desc(noun)
            .x_labels(((right - left) as usize + 1).min(11))
            .x_label_formatter(&|power| self.size_label(*power))
            .y_label_formatter(&|rate| format!("{:.1}", Rate(*rate, self.unit)))
            .draw()?;
        if let Some(peak) = self.peak {
            let ends = [(left, peak), (right, peak)];
            chart.draw_series(DashedLineSeries::new(ends, 6, 4, BLACK.into()))?;
            let label = Text::new(format!("peak: {}", Rate(peak, self.unit)), (8, -16), (FONT, 15));
            chart.draw_series([EmptyElement::at(ends[0]) + label])?;
        }

        for (index, line) in self.lines.iter().enumerate() {
            let [_, red, green, blue] = COLORS[index % COLORS.len()].to_be_bytes();
            let color = RGBColor(red, green, blue);
            // Once the colors are used up, the dots are hollow.
            let style = ShapeStyle { filled: index < COLORS.len(), ..color.stroke_width(2) };
            let mut points: Vec<_> = line.points.iter().map(|(x, y)| (x.log2(), *y)).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            chart.draw_series(LineSeries::new(points, style).point_size(3))?;
            if !line.label.is_empty() {
                let y = ((index as u32 + 2) * LINE_HEIGHT) as i32;
                legend.draw(&Circle::new((6, y + 5), 4, style))?;
                legend.draw_text(&line.label, &(FONT, 15).into(), (18, y))?;
            }
        }
        Ok(())
    }

    fn size_label(&self, power: f64) -> String {
        let step = (power as usize / 10).min(5);
        let prefix = ["", "Ki", "Mi", "Gi", "Ti", "Pi"][step];
        let unit = if self.unit == Unit::Bytes { "B" } else { "" };
        format!("{:.0} {prefix}{unit}", (power - 10.0 * step as f64).exp2())
    }
}
