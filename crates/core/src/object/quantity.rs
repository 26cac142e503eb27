//! Kubernetes quantities, such as `500m` and `2Gi`.

use serde_json::Value;

/// The quantity in base units. It is not exact, but close enough to compare.
pub fn parse(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power =
        |prefix: &str| (1..).zip(["K", "M", "G", "T", "P", "E"]).find(|(_, p)| *p == prefix);
    let factor = match &text[number.len()..] {
        "" => 1.0,
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "k" => 1e3,
        suffix => match suffix.strip_suffix('i') {
            Some(prefix) => 1024_f64.powi(power(prefix)?.0),
            None => 1000_f64.powi(power(suffix)?.0),
        },
    };
    Some(number.parse::<f64>().ok()? * factor)
}

/// Also accepts a plain number, which a manifest may use for a quantity.
pub fn of(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| parse(value.as_str()?))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn suffixes_are_decimal_or_binary() {
        let sizes = ["500m", "2", "1k", "1M", "1Gi", "1e3", "Gi", "1x"].map(parse);
        let expected = [0.5, 2.0, 1e3, 1e6, 1_073_741_824.0, 1e3].map(Some);
        assert_eq!(sizes[..6], expected);
        assert_eq!(sizes[6..], [None, None]);
    }
}
