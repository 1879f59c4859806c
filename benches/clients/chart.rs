//! The real pauses of the three costly faults, as bars.

use crate::Costs;
use crate::tables::median_ms;

const BARS: [(&str, &str); 3] = [("crash", "#0072b2"), ("hang", "#e69f00"), ("black-hole", "#444")];
const LEFT: usize = 140;
const ROW: usize = 46;
const WIDEST: f64 = 440.0;

pub fn draw(real: &Costs) -> String {
    let longest =
        real.values().flat_map(|by_fault| by_fault.values()).map(|rounds| median_ms(rounds)).fold(0.0, f64::max);
    let text = |x: usize, y: usize, words: &str| format!("<text x=\"{x}\" y=\"{y}\">{words}</text>\n");
    let bar = |x: usize, y: usize, width: usize, colour: &str| {
        format!("<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"11\" fill=\"{colour}\"/>\n")
    };
    let mut drawn = text(8, 20, "Pause, in seconds");
    for (place, (fault, colour)) in BARS.iter().enumerate() {
        drawn += &(bar(LEFT + 90 * place, 10, 11, colour) + &text(LEFT + 90 * place + 16, 20, fault));
        for (row, by_fault) in real.values().enumerate() {
            let (millis, y) = (median_ms(&by_fault[*fault]), 36 + row * ROW + 13 * place);
            let (width, loses) =
                ((millis / longest * WIDEST) as usize, by_fault[*fault].iter().any(|cost| cost.lost > 0));
            let label = format!("{:.0}{}", millis / 1000.0, if loses { ", and loses records" } else { "" });
            drawn += &(bar(LEFT, y, width, colour) + &text(LEFT + width + 5, y + 10, &label));
        }
    }
    drawn.extend(real.keys().enumerate().map(|(row, app)| text(8, 59 + row * ROW, app)));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"740\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{drawn}</svg>\n",
        40 + real.len() * ROW
    )
}
