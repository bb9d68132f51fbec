{{/*
The flags that the chart gives `serve`, as a list. values.schema.json checks their form. `serve` checks
the rest, and stops at any that it would ignore, while the replicas that it was to replace go on.
*/}}
{{- define "guard.flags" -}}
{{- $ports := include "guard.ports" . | fromYaml -}}
- "--namespace={{ .Release.Namespace }}"
- "--listen=0.0.0.0:{{ $ports.webhook }}"
- "--admin-listen=0.0.0.0:{{ $ports.admin }}"
{{- range $key := list "mode" "maxJoinHolds" "tooOldMode" "rejectSelector" "exemptSelector" "maxLag" "maxHoldPercent" "poolLabel" "grace" "silentLimit" }}
{{- $value := index $.Values $key }}
{{- /* Not `with`: 0 is a value. */}}
{{- if not (or (kindIs "invalid" $value) (eq (toString $value | trim) "")) }}
- {{ printf "--%s=%s" (kebabcase $key) (toString $value | trim) | quote }}
{{- end }}
{{- end }}
{{- range .Values.apiservers }}
- {{ printf "--apiserver=%s" . | quote }}
{{- end }}
{{- if ne .Values.tls.mode "self-issued" }}
- "--tls-cert=/tls/tls.crt"
- "--tls-key=/tls/tls.key"
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
