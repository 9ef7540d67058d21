{{- include "fairlead.checks" . }}
{{- $handBack := and (not .Values.uninstall) .Values.handBack }}
{{- $nodes := "fairlead.chosenNodesWithoutLabel" }}
{{- if .Values.uninstall }}{{ $nodes = "fairlead.chosenNodes" }}{{ end }}
{{- if $handBack }}{{ $nodes = "fairlead.chosenOrLabelledNodes" }}{{ end }}
{{- include "fairlead.daemonSet" (dict "root" . "name" "fairlead" "component" "agent" "nodes" $nodes "handBack" $handBack) }}
