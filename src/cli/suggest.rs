//! Commands for the user to paste. They reach the same cluster in the same way as the command that printed them.

#[derive(Clone, Debug)]
pub struct Suggest {
    /// As shell words: `kubectl skew`, or whatever else the program was called by.
    pub program: Vec<String>,
    /// The user's flags that kubectl has too, such as `--context`, with their values.
    pub cluster_flags: Vec<String>,
    /// The user gave a token. Output ends up in logs, so a variable stands for it.
    pub has_token: bool,
    /// The guard's namespace, if the user named one.
    pub namespace: Option<String>,
    /// Without these, a suggested gate would pass on fewer apiservers than the user has named.
    pub apiservers: Vec<String>,
    pub pool_label: Option<String>,
}

impl Default for Suggest {
    fn default() -> Self {
        Self {
            program: vec!["kube-skew-guard".to_owned()],
            cluster_flags: Vec::new(),
            has_token: false,
            namespace: None,
            apiservers: Vec::new(),
            pool_label: None,
        }
    }
}

impl Suggest {
    /// One of this program's own commands.
    pub fn own(&self, arguments: &[&str]) -> String {
        let namespace = self.namespace.iter().flat_map(|namespace| ["-n", namespace]);
        let reports_pools = matches!(arguments, ["status" | "check" | "explain", ..]);
        let asks_apiservers = reports_pools || matches!(arguments, ["wait", ..]);
        let apiservers = self.apiservers.iter().filter(|_| asks_apiservers).flat_map(|server| ["--apiserver", server]);
        let pool_label = self.pool_label.iter().filter(|_| reports_pools).flat_map(|label| ["--pool-label", label]);
        let words = self.program.iter().map(String::as_str).chain(arguments.iter().copied());
        let words = words.chain(apiservers).chain(pool_label);
        self.with_token(words.chain(self.cluster_flags.iter().map(String::as_str)).chain(namespace))
    }

    /// Without `-n`, which here names the guard's namespace and not the object's.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let words = ["kubectl"].iter().chain(arguments).copied();
        self.with_token(words.chain(self.cluster_flags.iter().map(String::as_str)))
    }

    fn with_token<'a>(&self, words: impl Iterator<Item = &'a str>) -> String {
        // With `:?` the shell stops if it is unset. kubectl would go on with other credentials.
        shell_line(words) + if self.has_token { r#" --token "${SKEW_GUARD_TOKEN:?}""# } else { "" }
    }
}

fn shell_line<'a>(words: impl Iterator<Item = &'a str>) -> String {
    // Only a NUL fails, and none can come from a command line or a printable name.
    let quoted = |word| shlex::try_quote(word).unwrap_or_default();
    words.map(quoted).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggestion_carries_the_users_flags() {
        let suggest = Suggest {
            program: vec!["kubectl".into(), "skew".into()],
            cluster_flags: vec!["--context".into(), "admin@prod".into()],
            namespace: Some("guard".into()),
            ..Suggest::default()
        };
        assert_eq!(suggest.own(&["status"]), "kubectl skew status --context admin@prod -n guard");
        assert_eq!(suggest.kubectl(&["get", "nodes", "-l", "a=b"]), "kubectl get nodes -l 'a=b' --context admin@prod");
    }

    #[test]
    fn a_suggestion_sees_the_apiservers_and_pools_that_its_command_saw_if_it_takes_those_flags() {
        let suggest = Suggest { apiservers: vec!["a:1".into()], pool_label: Some("team".into()), ..Suggest::default() };
        assert_eq!(
            ["explain", "wait", "resume"].map(|command| suggest.own(&[command])),
            [
                "kube-skew-guard explain --apiserver a:1 --pool-label team",
                "kube-skew-guard wait --apiserver a:1",
                "kube-skew-guard resume"
            ]
        );
    }

    #[test]
    fn a_shell_reads_back_every_word_as_it_was() {
        let words = ["", "a b", "it's", "$HOME", "`true`", "a;b", "*", "~", "#", "\\", "\"", "{a,b}", "é", "=a", "!"];
        let script = format!("printf '%s\\n' {}", shell_line(words.into_iter()));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>(), words);
    }
}
