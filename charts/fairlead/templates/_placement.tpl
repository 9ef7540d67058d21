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

{{- define "fairlead.chosenNodes" -}}
nodeSelector:
  {{- toYaml .Values.nodeSelector | nindent 2 }}
affinity:
  {{- toYaml (.Values.affinity | default dict) | nindent 2 }}
{{- end }}

{{- define "fairlead.chosenNodesWithoutLabel" -}}
{{- $unlabelled := dict "key" "fairlead/hand-back" "operator" "DoesNotExist" }}
{{- $declined := dict "key" "fairlead/hand-back" "operator" "In" "values" (list "false") -}}
nodeSelector:
  {{- toYaml .Values.nodeSelector | nindent 2 }}
{{ include "fairlead.narrowedAffinity" (dict "root" . "anyOf" (list (list $unlabelled) (list $declined)) "more" list) }}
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
{{- range $key, $value := .Values.nodeSelector }}
{{- $selected = append $selected (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $labelled := dict "matchExpressions" (include "fairlead.handBackLabel" . | fromYamlArray) }}
{{- include "fairlead.narrowedAffinity" (dict "root" . "anyOf" (list $selected) "more" (list $labelled)) }}
{{- end }}
