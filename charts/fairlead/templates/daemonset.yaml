{{- if and .Values.takeOver .Values.handBack }}
{{- fail "takeOver and handBack are both set. To go back to kube-proxy, add --set takeOver=false." }}
{{- end }}
{{- $handBack := and (not .Values.uninstall) (.Values.handBack | default false) }}
{{- $nodes := "fairlead.chosenNodesWithoutLabel" }}
{{- if .Values.uninstall }}{{ $nodes = "fairlead.chosenNodes" }}{{ end }}
{{- if $handBack }}{{ $nodes = "fairlead.chosenOrLabelledNodes" }}{{ end }}
{{- include "fairlead.daemonSet" (dict "root" . "name" "fairlead" "component" "agent" "nodes" $nodes "handBack" $handBack) }}
