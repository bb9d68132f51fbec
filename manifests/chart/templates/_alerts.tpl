{{/* files/alerts.yaml, with the changes that prometheusRule asks for. */}}
{{- define "guard.alerts" -}}
{{- $values := .Values.prometheusRule }}
{{- $changes := $values.alerts | default dict }}
{{- $file := .Files.Get "files/alerts.yaml" | required "The chart lacks files/alerts.yaml." | fromYaml }}
{{- $names := list }}
{{- $groups := list }}
{{- range $group := $file.groups }}
{{- $rules := list }}
{{- range $rule := .rules }}
{{- $change := dict }}
{{- with .alert }}
{{- $names = append $names . }}
{{- $change = get $changes . | default dict }}
{{- $_ := set $rule "labels" (mergeOverwrite (dict) ($rule.labels | default dict) ($values.alertLabels | default dict) ($change.labels | default dict)) }}
{{- range $label, $value := $rule.labels }}
{{- if regexMatch `\{\{([^}]|\}[^}])*\}?$` (toString $value) }}
{{- fail (printf "Prometheus reads the alert label %s as a template, and its braces are not closed." $label) }}
{{- end }}
{{- end }}
{{- if hasKey $change "for" }}
{{- $_ := set $rule "for" (toString $change.for) }}
{{- end }}
{{- if $values.runbookUrl }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $values.runbookUrl (lower .)) }}
{{- end }}
{{- end }}
{{- if dig "enabled" true $change }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- if $rules }}
{{- $groups = append $groups (set $group "rules" $rules) }}
{{- end }}
{{- end }}
{{- range $name, $_ := $changes }}
{{- if not (has $name $names) }}
{{- fail (printf "prometheusRule.alerts.%s is no alert of this chart. They are %s." $name (join ", " $names)) }}
{{- end }}
{{- end }}
{{- set $file "groups" $groups | toYaml }}
{{- end }}
