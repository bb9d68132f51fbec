//! Reads what releases up to 0.3.0 stored in another form.

use serde_json::{Value, json};

pub fn migrate_view(mut view: Value) -> Value {
    // Mode `auto` was stored as `taint`, beside a flag.
    for (flag, mode) in [("auto", "mode"), ("tooOldAuto", "tooOldMode")] {
        if view["policy"][flag] == true {
            view["policy"][mode] = json!("auto");
        }
    }
    if let Some(minor) = view.get("rolledBackFrom") {
        view["spared"] = json!({ "minors": [minor] });
    }
    view
}
