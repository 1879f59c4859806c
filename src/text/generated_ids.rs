//! The parts of a client id that its library makes up.

/// Each `x` is a hexadecimal digit.
const UUID_SHAPE: &[u8; 36] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
/// Where the name that an app gave itself ends.
const SUFFIXES: [&str; 3] = ["-*", "-StreamThread", "-GlobalStreamThread"];

/// Each UUID and a final `-NUMBER` become `*`.
pub fn starred(id: &str) -> String {
    without_counter(without_uuids(id))
}

/// What the client ids of one app have in common: `pay` for `pay-7` and for `pay-UUID-StreamThread-1-producer`.
pub fn app_of(id: &str) -> String {
    let mut name = starred(id);
    let end = SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).filter(|end| *end > 0).min();
    name.truncate(end.unwrap_or(name.len()));
    name
}

fn without_uuids(mut rest: &str) -> String {
    let is_uuid = |window: &[u8]| {
        window
            .iter()
            .zip(UUID_SHAPE)
            .all(|(byte, shape)| if *shape == b'x' { byte.is_ascii_hexdigit() } else { byte == shape })
    };
    let mut folded = String::new();
    while let Some((before, from_uuid)) =
        rest.as_bytes().windows(UUID_SHAPE.len()).position(is_uuid).and_then(|at| rest.split_at_checked(at))
    {
        folded.extend([before, "*"]);
        rest = from_uuid.get(UUID_SHAPE.len()..).unwrap_or_default();
    }
    folded + rest
}

fn without_counter(id: String) -> String {
    match id.rsplit_once('-') {
        Some((name, number)) if !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{name}-*")
        }
        _ => id,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ids_of_one_app_share_its_name() {
        let streams = "pay-0b1c2d3e-0000-4000-8000-123456789012";
        for id in [
            "pay",
            "pay-12",
            "pay-StreamThread-2-consumer",
            &format!("{streams}-admin"),
            &format!("{streams}-StreamThread-1-producer"),
        ] {
            assert_eq!(super::app_of(id), "pay");
        }
        assert_eq!(
            ["consumer-billing-3", "api-v2", "-1", ""].map(super::app_of),
            ["consumer-billing", "api-v2", "-*", ""]
        );
    }
}
