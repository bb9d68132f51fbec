{{/* files/alerts.yaml, with the changes that prometheusRule asks for. */}}
{{- define "guard.alerts" -}}
{{- $values := .Values.prometheusRule }}
{{- $changes := $values.alerts | default dict }}
{{- $file := .Files.Get "files/alerts.yaml" | required "The chart lacks files/alerts.yaml." | fromYaml }}
{{- $namespace := dict "namespace" (printf "{{ or $labels.namespace %q }}" .Release.Namespace) }}
{{- $names := list }}
{{- $groups := list }}
{{- range $group := $file.groups }}
{{- $rules := list }}
{{- range $rule := .rules }}
{{- /* A change to one reason is laid over the change to its whole alert. */}}
{{- $change := dict }}
{{- range $name := list .alert (list .alert .labels.reason | compact | join "/") }}
{{- $names = append $names $name }}
{{- $change = mergeOverwrite $change (get $changes $name | default dict | deepCopy) }}
{{- end }}
{{- $labels := mergeOverwrite (dict) ($values.alertLabels | default dict) ($change.labels | default dict) }}
{{- if and .labels.reason (hasKey $labels "reason") }}
{{- fail (printf "%s sets the label reason itself, so give yours another name." .alert) }}
{{- end }}
{{- range $label, $value := $labels }}
{{- if regexMatch `\{\{([^}]|\}[^}])*\}?$` (toString $value) }}
{{- fail (printf "Prometheus reads the alert label %s as a template, and its braces are not closed." $label) }}
{{- end }}
{{- end }}
{{- $_ := set $rule "labels" (mergeOverwrite (dict) .labels $namespace $labels) }}
{{- if hasKey $change "for" }}
{{- $_ := set $rule "for" (toString $change.for) }}
{{- end }}
{{- if $values.runbookUrl }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $values.runbookUrl (lower .alert)) }}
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
{{- $asReason := printf "KubeSkewGuardNotGuarding/%s" (trimPrefix "KubeSkewGuard" $name | kebabcase) }}
{{- if has $asReason $names }}
{{- fail (printf "prometheusRule.alerts.%s is no alert of this chart. Rename it to %s." $name $asReason) }}
{{- else if eq $name "KubeSkewGuardKarpenterIgnoresHold" }}
{{- fail (printf "prometheusRule.alerts.%s is now part of KubeSkewGuardJoinHoldsPastLimit. Remove it, or change that alert." $name) }}
{{- else if eq $name "KubeSkewGuardCustomTaintPrefix" }}
{{- fail (printf "prometheusRule.alerts.%s has gone, as taintPrefix has. Remove it." $name) }}
{{- else if not (has $name $names) }}
{{- fail (printf "prometheusRule.alerts.%s is no alert of this chart. They are %s." $name (uniq $names | join ", ")) }}
{{- end }}
{{- end }}
{{- set $file "groups" $groups | toYaml }}
{{- end }}
