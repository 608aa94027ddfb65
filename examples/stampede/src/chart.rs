//! The timelines as an SVG picture: a row for each run, a column for each measure.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::report::{MEASURES, Measure, Row, Section, millis};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 960;
const LABEL_WIDTH: u32 = 250;
const HEADING_HEIGHT: u32 = 68;
const ROW_HEIGHT: u32 = 76;
const SLICES: u32 = 300;
const HEIGHT_OF_ONE: f64 = 1_000.0;
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
const GREY: RGBColor = RGBColor(90, 90, 90);

/// Fails on a bad path now, instead of after the runs.
pub fn check_writable(path: &Path) -> Result<()> {
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| File::options().append(true).create(true).open(path))
        .with_context(|| format!("cannot write the chart to {}", path.display()))?;
    Ok(())
}

pub fn write(path: &Path, sections: &[Section]) -> Result<()> {
    let height = |section: &Section| HEADING_HEIGHT + ROW_HEIGHT * section.rows.len() as u32;
    let size = (WIDTH, sections.iter().map(height).sum::<u32>() + 10);
    let picture = SVGBackend::new(path, size).into_drawing_area();
    picture.fill(&WHITE)?;
    let mut rest = picture.clone();
    for section in sections {
        let (area, below) = rest.split_vertically(height(section));
        draw_section(&area, section)?;
        rest = below;
    }
    Ok(picture.present()?)
}

fn draw_section(area: &Area, section: &Section) -> Result<()> {
    area.draw_text(&section.title, &bold(21), (14, 22))?;
    let (labels, plots) = area.split_horizontally(LABEL_WIDTH);
    for (area, row) in rows_of(&labels, section) {
        draw_label(&area, row)?;
    }
    let columns = plots.split_evenly((1, MEASURES.len()));
    for ((column, measure), colour) in columns.iter().zip(&MEASURES).zip(COLOURS) {
        let title = format!("{} (√ scale)", measure.title);
        column.draw_text(&title, &bold(17).color(&colour), (40, 50))?;
        for (area, row) in rows_of(column, section) {
            draw_timeline(&area, row, measure, section.peak(measure), colour)?;
        }
    }
    Ok(())
}

fn rows_of<'a, 's>(
    column: &Area<'a>,
    section: &'s Section,
) -> impl Iterator<Item = (Area<'a>, &'s Row)> {
    let (_, body) = column.split_vertically(HEADING_HEIGHT);
    let areas = body.split_evenly((section.rows.len(), 1));
    areas.into_iter().zip(&section.rows)
}

fn draw_label(area: &Area, row: &Row) -> Result<()> {
    let (queries, at_once) = (row.queries.count(), row.queries.most_at_once());
    let [_, p99, _] = row.latencies.map(millis);
    let load = format!("{queries} queries, at most {at_once} at once");
    let delay = format!("{} waited, p99 {p99}", row.waits.count());
    area.draw_text(&row.name, &bold(18), (14, 10))?;
    area.draw_text(&load, &plain(16), (14, 30))?;
    area.draw_text(&delay, &plain(16), (14, 47))?;
    Ok(())
}

fn draw_timeline(
    area: &Area,
    row: &Row,
    measure: &Measure,
    peak: usize,
    colour: RGBColor,
) -> Result<()> {
    let seconds = row.length.as_secs_f64();
    let ticks = [0, peak / 4, peak];
    let mut chart = ChartBuilder::on(area)
        .margin_top(6)
        .margin_right(18)
        .x_label_area_size(17)
        .y_label_area_size(40)
        .build_cartesian_2d(
            0.0..seconds,
            (0..height(peak)).with_key_points(ticks.map(height).into()),
        )?;
    chart
        .configure_mesh()
        .disable_mesh()
        .set_all_tick_mark_size(3)
        .x_labels(5)
        .y_label_formatter(&|y| format!("{:.0}", (f64::from(*y) / HEIGHT_OF_ONE).powi(2)))
        .x_label_formatter(&|second| format!("{second} s"))
        .label_style(plain(13))
        .axis_style(GREY.mix(0.5))
        .draw()?;
    let time = |slice: u32| seconds * f64::from(slice) / f64::from(SLICES);
    let levels = (measure.of)(row).timeline(row.length, SLICES);
    let steps = (0..).zip(levels.into_iter().map(height));
    let outline = steps.flat_map(|(n, level)| [(time(n), level), (time(n + 1), level)]);
    chart.draw_series(AreaSeries::new(outline, 0, colour))?;
    Ok(())
}

/// A square-root scale keeps one query visible beside a herd of hundreds.
fn height(level: usize) -> i32 {
    ((level as f64).sqrt() * HEIGHT_OF_ONE).round() as i32
}

fn plain(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&GREY)
}

fn bold(size: u32) -> TextStyle<'static> {
    ("sans-serif", size, FontStyle::Bold).into_font().into()
}
