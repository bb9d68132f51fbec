{{/*
The flags of `serve` come from three places: the chart's values, extraArgs, and SKEW_GUARD_ variables
in extraEnv. One that `serve` would refuse or ignore fails here, before Helm has changed anything.
*/}}

{{/* The flags that the chart sets, as a list of {flag, value, source}. */}}
{{- define "guard.flagsFromValues" -}}
- {flag: namespace, value: {{ quote .Release.Namespace }}, source: the release's namespace}
- {flag: listen, value: "0.0.0.0:{{ .Values.port }}", source: port}
- {flag: admin-listen, value: "0.0.0.0:{{ .Values.adminPort }}", source: adminPort}
{{- range $key := list "mode" "maxJoinHolds" "tooOldMode" "rejectSelector" "exemptSelector" "maxLag" "maxHoldPercent" "taintPrefix" "poolLabel" "grace" "silentLimit" }}
{{- $value := index $.Values $key }}
{{- /* Not `with`: 0 is a value. */}}
{{- if not (or (kindIs "invalid" $value) (eq (toString $value | trim) "")) }}
- {flag: {{ kebabcase $key }}, value: {{ toString $value | trim | quote }}, source: {{ $key }}}
{{- end }}
{{- end }}
{{- range .Values.apiservers }}
- {flag: apiserver, value: {{ quote . }}, source: apiservers}
{{- end }}
{{- if ne .Values.tls.mode "self-issued" }}
- {flag: tls-cert, value: /tls/tls.crt, source: tls.mode}
- {flag: tls-key, value: /tls/tls.key, source: tls.mode}
{{- end }}
{{- end }}

{{/*
What each flag takes: a `pattern`, with spaces around it unless it is `exact`, and what that `means`.
A duration has `leastSeconds`. A test holds this table to the binary.
*/}}
{{- define "guard.flagForms" -}}
{{- $name := `[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?` }}
{{- $domain := `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*` }}
{{- $key := printf `(%s/)?%s` $domain $name }}
{{- $term := printf `(!\s*)?%s|%s\s*(=|==|!=)\s*(%s)?|%s\s+(?i:in|notin)\s*\((\s*,)*\s*%s(\s*,\s*(%s)?)*\s*\)` $key $key $name $key $name $name }}
{{- $port := `([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])` }}
{{- $server := printf `(?i:(https://)?(\[[0-9a-f:.]+\]|[-_.a-z0-9]+)(:%s)?/?)` $port }}
{{- $time := `(\d+(\.\d{1,9})? ?(h|hrs?|hours?) ?)?(\d+(\.\d{1,9})? ?(m|mins?|minutes?) ?)?(\d+(\.\d{1,9})? ?(s|secs?|seconds?) ?)?(\d+ms)?` }}
{{- $duration := printf `(?i:(\d+ ?(w|wks?|weeks?) ?)?(\d+ ?(d|days?) ?)?%s)` $time }}
mode: &mode
  pattern: (?i:auto|taint|reject|audit)
  means: auto, taint, reject or audit
too-old-mode: *mode
reject-selector: &selector
  pattern: {{ printf `(%s)(\s*,\s*(%s))*` $term $term | quote }}
  means: a label selector as for kubectl, like pool=a, pool!=a, !pool or pool in (a,b)
exempt-selector: *selector
max-lag:
  pattern: \d{1,4}
  means: a number of minor versions, like 1
max-hold-percent:
  pattern: (100|\d{1,2}) *%?
  means: a whole number from 0 to 100
max-join-holds:
  pattern: \d{1,9}|(100|\d{1,2}) *%
  means: a count, like 3, or a whole percentage up to 100, like 10%
taint-prefix:
  pattern: {{ printf `(?i:%s)/?` $domain | quote }}
  means: a DNS name, like example.com
pool-label:
  pattern: {{ quote $key }}
  means: a label's key alone, like example.com/pool
apiserver:
  pattern: {{ printf `%s(\s*,\s*%s)*` $server $server | quote }}
  means: https://HOST:PORT, with no path, and an IPv6 address in brackets
{{- range $flag, $least := dict "grace" 1 "silent-limit" 1 "rest-after" 1 "cert-lifetime" 15 "ca-lifetime" 30 "shutdown-delay" 0 }}
{{ $flag }}:
  pattern: {{ quote $duration }}
  leastSeconds: {{ $least }}
  means: a duration with its unit, like 30s or 1h30m, from {{ $least }}s to 100 years
{{- end }}
log-level:
  pattern: (?i:off|error|warn|info|debug|trace)
  exact: true
  means: error, warn, info or debug
log-format:
  pattern: (?i:json|text)
  exact: true
  means: json or text
tls-cert: &file
  pattern: /.+
  exact: true
  means: an absolute path
tls-key: *file
kubeconfig: *file
certificate-authority: *file
client-certificate: *file
client-key: *file
as: &name
  pattern: '[^-\s].*'
  means: a name
as-group: *name
context: *name
cluster: *name
user: *name
server: *name
tls-server-name: *name
token: *name
insecure-skip-tls-verify:
  pattern: true|false
  exact: true
  means: true or false
{{- /* The chart always sets these, so they can only be set twice. */}}
namespace: &own {pattern: .+}
listen: *own
admin-listen: *own
{{- end }}

{{/* Takes a duration that matches its pattern. */}}
{{- define "guard.seconds" -}}
{{- $seconds := 0.0 }}
{{- range regexFindAll `[\d.]+ ?[a-z]+` (lower .) -1 }}
{{- $unit := get (dict "w" 604800 "d" 86400 "h" 3600 "m" 60 "s" 1 "ms" 0.001) (regexFind `ms|[a-z]` .) }}
{{- $seconds = addf $seconds (mulf (regexFind `[\d.]+` .) $unit) }}
{{- end }}
{{- $seconds }}
{{- end }}

{{/* Takes (list FORM SOURCE VALUE). */}}
{{- define "guard.checkValue" -}}
{{- $form := index . 0 }}
{{- $value := index . 2 }}
{{- if not $form.exact }}
{{- $value = trim $value }}
{{- end }}
{{- $fits := and (ne $value "") (regexMatch (printf `^(%s)$` $form.pattern) $value) }}
{{- /* No DNS name is that long. */}}
{{- $fits = and $fits (not (regexMatch `[-.A-Za-z0-9]{254}` $value)) }}
{{- if and $fits (hasKey $form "leastSeconds") }}
{{- $seconds := include "guard.seconds" $value | float64 }}
{{- $fractionIsLast := not (regexMatch `\.\d+\D+\d` $value) }}
{{- $fits = and $fractionIsLast (ge $seconds (float64 $form.leastSeconds)) (le $seconds (mulf 100 365 86400)) }}
{{- end }}
{{- if not $fits }}
{{- fail (printf "%s must be %s, not %q." (index . 1) $form.means (index . 2)) }}
{{- end }}
{{- end }}

{{/* extraArgs, in the form of guard.flagsFromValues. Every flag of `serve` takes a value. */}}
{{- define "guard.flagsFromExtraArgs" -}}
{{- $waiting := "" }}
{{- range .Values.extraArgs }}
{{- if $waiting }}
- {flag: {{ quote $waiting }}, value: {{ quote . }}, source: {{ printf "--%s in extraArgs" $waiting | quote }}}
{{- $waiting = "" }}
{{- else if regexMatch `^--[-\w]+$` . }}
{{- $waiting = trimPrefix "--" . }}
{{- else if regexMatch `^--[-\w]+=` . }}
{{- $parts := splitn "=" 2 (trimPrefix "--" .) }}
- {flag: {{ quote $parts._0 }}, value: {{ quote $parts._1 }}, source: {{ printf "--%s in extraArgs" $parts._0 | quote }}}
{{- else }}
{{- fail (printf "Each item of extraArgs must be --FLAG=VALUE, not %q." .) }}
{{- end }}
{{- end }}
{{- if $waiting }}
{{- fail (printf "--%s in extraArgs has no value. Write --FLAG=VALUE." $waiting) }}
{{- end }}
{{- end }}

{{/* The same for extraEnv. A value that Kubernetes fills in is `unseen`. */}}
{{- define "guard.flagsFromExtraEnv" -}}
{{- range .Values.extraEnv }}
{{- if hasPrefix "SKEW_GUARD_" (upper .name) }}
{{- if not (regexMatch `^[A-Z_]+$` .name) }}
{{- fail (printf "%s in extraEnv would be ignored: the guard's variables are in capitals, with underscores." .name) }}
{{- end }}
{{- $isNamespace := eq (dig "valueFrom" "fieldRef" "fieldPath" "" .) "metadata.namespace" }}
- flag: {{ trimPrefix "SKEW_GUARD_" .name | lower | replace "_" "-" | quote }}
  value: {{ ternary $.Release.Namespace (.value | default "") $isNamespace | quote }}
  source: {{ .name }} in extraEnv
  variable: true
  unseen: {{ hasKey . "valueFrom" }}
{{- end }}
{{- end }}
{{- end }}

{{- define "guard.flags" -}}
{{ include "guard.flagsFromValues" . }}
{{ include "guard.flagsFromExtraArgs" . }}
{{ include "guard.flagsFromExtraEnv" . }}
{{- end }}

{{/* A flag's value, wherever it was set, trimmed and in lower case. Takes (list $ FLAG). */}}
{{- define "guard.flag" -}}
{{- $wanted := last . }}
{{- $value := "" }}
{{- range include "guard.flags" (first .) | fromYamlArray }}
{{- if and (eq .flag $wanted) (not (contains "$(" .value)) }}
{{- $value = .value }}
{{- end }}
{{- end }}
{{- $value | trim | lower }}
{{- end }}

{{- define "guard.checkFlags" -}}
{{- $forms := include "guard.flagForms" . | fromYaml }}
{{- $given := dict }}
{{- range $setting := include "guard.flags" . | fromYamlArray }}
{{- $form := get $forms .flag }}
{{- if not $form }}
{{- fail (printf "%s is no setting of `serve` in a pod. Its flags are --%s." .source (keys $forms | sortAlpha | join ", --")) }}
{{- end }}
{{- with get $given .flag }}
{{- $repeatable := and (has .flag (list "apiserver" "as-group")) (not $setting.variable) }}
{{- $values := list (trim .value) (trim $setting.value) }}
{{- $isSameMode := and (hasSuffix "mode" .flag) (eq (lower (first $values)) (lower (last $values))) }}
{{- $agrees := and $setting.variable (or $isSameMode (eq (first $values) (last $values))) }}
{{- if not (or $repeatable $agrees) }}
{{- fail (printf "%s would not take effect: --%s is already %q, from %s. Set it there." $setting.source .flag .value .source) }}
{{- end }}
{{- end }}
{{- /* Kubernetes expands $(VARIABLE) in arguments and in variables. */}}
{{- range $.Values.extraEnv }}
{{- if contains (printf "$(%s)" .name) $setting.value }}
{{- $_ := set $setting "unseen" true }}
{{- end }}
{{- end }}
{{- if not .unseen }}
{{- include "guard.checkValue" (list $form .source .value) }}
{{- end }}
{{- $_ := set $given .flag . }}
{{- end }}

{{- range $flag, $needed := dict "tls-cert" "tls-key" "tls-key" "tls-cert" "as-group" "as" }}
{{- if and (hasKey $given $flag) (not (hasKey $given $needed)) }}
{{- fail (printf "%s needs --%s." (get $given $flag).source $needed) }}
{{- end }}
{{- end }}
{{- /* These replace the pod's own way to the apiserver. */}}
{{- $hasKubeconfig := hasKey $given "kubeconfig" }}
{{- range .Values.extraEnv }}
{{- $hasKubeconfig = or $hasKubeconfig (eq .name "KUBECONFIG") }}
{{- end }}
{{- $hasOwnServer := and (hasKey $given "server") (or (hasKey $given "token") (hasKey $given "client-certificate")) }}
{{- range $flag := list "context" "cluster" "user" "server" "certificate-authority" "tls-server-name" "insecure-skip-tls-verify" }}
{{- if and (hasKey $given $flag) (not $hasKubeconfig) (or (not $hasOwnServer) (has $flag (list "context" "cluster" "user"))) }}
{{- fail (printf "%s needs --kubeconfig, or --server with credentials. The pod's own account needs neither." (get $given $flag).source) }}
{{- end }}
{{- end }}
{{- $certificate := get $given "cert-lifetime" | default (dict "value" "90d") }}
{{- $ca := get $given "ca-lifetime" | default (dict "value" "3650d") }}
{{- if not (or (hasKey $given "tls-cert") $certificate.unseen $ca.unseen) }}
{{- if gt (include "guard.seconds" $certificate.value | float64) (include "guard.seconds" $ca.value | float64) }}
{{- fail (printf "--cert-lifetime (%s) must not be longer than --ca-lifetime (%s)." $certificate.value $ca.value) }}
{{- end }}
{{- end }}

{{- with .Values.webhook.url }}
{{- include "guard.checkValue" (list $forms.apiserver "webhook.url" .) }}
{{- end }}
{{- end }}
