{{/* Which nodes get which pod. Each gives the lines of a pod's spec. */}}

{{- define "fairlead.handBackLabel" -}}
- { key: fairlead/hand-back, operator: Exists }
- { key: fairlead/hand-back, operator: NotIn, values: ["false"] }
{{- end }}

{{/* Takes the root, a list of lists of expressions, and more terms. A node must meet one of those lists, and the user's affinity. */}}
{{- define "fairlead.narrowedAffinity" -}}
{{- $affinity := deepCopy (.root.Values.affinity | default dict) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := list }}
{{- $ofNodes := $affinity.nodeAffinity | default dict }}
{{- range $term := (get $ofNodes $required | default dict).nodeSelectorTerms | default (list dict) }}
{{- range $.anyOf }}
{{- $terms = append $terms (set (deepCopy $term) "matchExpressions" (concat ($term.matchExpressions | default list) .)) }}
{{- end }}
{{- end }}
{{- $_ := set $ofNodes $required (dict "nodeSelectorTerms" (concat $terms .more)) -}}
affinity:
  {{- set $affinity "nodeAffinity" $ofNodes | toYaml | nindent 2 }}
{{- end }}

{{/*
nodeSelector, less fairlead/canary. That key narrows only where an agent first goes. Helm brings it back with a rollback,
or with --reuse-values after it was set to null, and then it must not keep a hand-back or an uninstall from any node.
*/}}
{{- define "fairlead.nodeSelector" -}}
{{- $selector := dict }}
{{- range $key, $value := omit (.Values.nodeSelector | default dict) "fairlead/canary" }}
{{- if kindIs "string" $value }}{{ $_ := set $selector $key $value }}{{ end }}
{{- end }}
{{- toYaml $selector }}
{{- end }}

{{- define "fairlead.chosenNodes" -}}
nodeSelector:
  {{- include "fairlead.nodeSelector" . | nindent 2 }}
affinity:
  {{- toYaml (.Values.affinity | default dict) | nindent 2 }}
{{- end }}

{{/* A node that kube-proxy is kept off needs an agent, whether it is a canary or not. */}}
{{- define "fairlead.chosenNodesWithoutLabel" -}}
{{- $unlabelled := dict "key" "fairlead/hand-back" "operator" "DoesNotExist" }}
{{- $declined := dict "key" "fairlead/hand-back" "operator" "In" "values" (list "false") }}
{{- $anyOf := list (list $unlabelled) (list $declined) }}
{{- $canary := index (.Values.nodeSelector | default dict) "fairlead/canary" }}
{{- if kindIs "string" $canary }}
{{- $isCanary := dict "key" "fairlead/canary" "operator" "In" "values" (list $canary) }}
{{- $isMoved := dict "key" "fairlead/kube-proxy" "operator" "In" "values" (list "off") }}
{{- $anyOf = list (list $unlabelled $isCanary) (list $declined $isCanary) (list $unlabelled $isMoved) (list $declined $isMoved) }}
{{- end -}}
nodeSelector:
  {{- include "fairlead.nodeSelector" . | nindent 2 }}
{{ include "fairlead.narrowedAffinity" (dict "root" . "anyOf" $anyOf "more" list) }}
{{- end }}

{{/* Whatever nodeSelector says: a node that it no longer matches may still have our programs. */}}
{{- define "fairlead.labelledNodes" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            {{- include "fairlead.handBackLabel" . | nindent 12 }}
{{- end }}

{{- define "fairlead.chosenOrLabelledNodes" -}}
{{- /* The labelled nodes have a term of their own. Without this one's expression, it could be empty and match none. */}}
{{- $selected := list (dict "key" "fairlead/hand-back" "operator" "NotIn" "values" (list "true")) }}
{{- range $key, $value := include "fairlead.nodeSelector" . | fromYaml }}
{{- $selected = append $selected (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $labelled := dict "matchExpressions" (include "fairlead.handBackLabel" . | fromYamlArray) }}
{{- include "fairlead.narrowedAffinity" (dict "root" . "anyOf" (list $selected) "more" (list $labelled)) }}
{{- end }}
