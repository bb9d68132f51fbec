//! A bar chart, as SVG.

use crate::samples::Samples;

const LEFT: f64 = 190.0;
const WIDTH: f64 = 470.0;
const ROW: usize = 22;

/// Each bar is a group, a contender and its samples.
pub fn bars(title: &str, bars: &[(String, &str, Samples)]) -> String {
    let scale = WIDTH / bars.iter().map(|(.., samples)| samples.quantile(1.0)).fold(0.0, f64::max);
    let mut shapes = format!("<text x=\"12\" y=\"24\" font-weight=\"bold\">{title}</text>\n");
    let (mut top, mut last_group) = (10, "");
    for (group, contender, samples) in bars {
        top += ROW;
        if group != last_group {
            (top, last_group) = (top + ROW / 2, group);
            shapes += &format!("<text x=\"12\" y=\"{}\">{group}</text>\n", top + 14);
        }
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| samples.quantile(share) * scale);
        let (colour, baseline, middle) = (if *contender == "guard" { "#1a66cc" } else { "#b4b9c0" }, top + 14, top + 9);
        shapes += &format!(
            "<text x=\"{:.0}\" y=\"{baseline}\" text-anchor=\"end\">{contender}</text>\
             <rect x=\"{LEFT}\" y=\"{top}\" width=\"{median:.1}\" height=\"18\" fill=\"{colour}\"/>\
             <path d=\"M{:.1} {middle}H{:.1}\" stroke=\"#000\"/><text x=\"{:.1}\" y=\"{baseline}\">{:.1}</text>\n",
            LEFT - 8.0,
            LEFT + least,
            LEFT + most,
            LEFT + most + 6.0,
            samples.median(),
        );
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{shapes}</svg>\n",
        top + ROW + 10
    )
}
